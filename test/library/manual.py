# UNSUPPORTED: sanitize
# RUN: rm -rf %t && env OMP_WAIT_POLICY=passive %python %s %root %build %t
"""Runs the `sh` blocks of the README and of the tutorial, each page as one script in a scratch copy of the project."""

import json
import pathlib
import re
import shutil
import subprocess
import sys

import numpy as np

root, build, scratch = map(pathlib.Path, sys.argv[1:])


def run_page(name):
    blocks = re.findall(r"^```sh\n(.*?)^```$", (root / name).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks, f"{name} has no commands"
    # CI runs the make targets itself.
    script = re.sub(r"^make (.*\\\n)*.*\n", "", "".join(blocks), flags=re.MULTILINE)
    folder = scratch / pathlib.Path(name).stem
    shutil.copytree(root / "examples", folder / "examples")
    (folder / "build").mkdir()
    for part in ("bin", "lib", "python"):
        (folder / "build" / part).symlink_to(build / part)
    subprocess.run(["bash", "-exo", "pipefail", "-c", script], cwd=folder, stdin=subprocess.DEVNULL, check=True)
    return folder


tuning = run_page("docs/fine-tuning.md") / "tuning"
last = json.loads((tuning / "shoes.jsonl").read_text().splitlines()[-1])
assert last["phase"] == "test" and last["outputs"]["accuracy"] > 0.85, last
assert (np.load(tuning / "prob.npy").argmax(1) == np.load(tuning / "labels.npy")[-8:]).sum() >= 6
run_page("README.md")
