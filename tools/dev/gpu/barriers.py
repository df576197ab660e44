"""Deletes each __syncthreads of runtime/cuda in turn, in a copy of the tree, and demands that a kernel test fails.

usage: barriers.py BUILD_FOLDER TEST_PROGRAM...    in the root of a built tree
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

BARRIER = re.compile(r"__syncthreads\(\)")


def passes(test: Path, build: Path) -> bool:
    settings = os.environ | {"LD_LIBRARY_PATH": str(build / "double/lib")}
    return subprocess.run([test, "cuda"], env=settings, capture_output=True, check=False).returncode == 0


def copy_tree(build: Path, to: Path) -> None:
    """With their dates, so that make compiles only the kernels again."""
    for entry in Path().iterdir():
        if entry.name == "runtime":
            shutil.copytree(entry, to / entry)
        elif entry.name != "build":
            (to / entry).symlink_to(entry.resolve())
    for part in ("gen", "obj", "lib", "double"):
        shutil.copytree(build / part, to / "build" / part, symlinks=True)


def main() -> int:
    build, tests = Path(sys.argv[1]).resolve(), sys.argv[2:]
    sound: set[str] = set()  # tests that pass with every barrier
    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch)
        copy_tree(build, copy)
        make = ["make", "-s", "-C", scratch, "BUILD=build", "WERROR=", "build/double/lib/libdpt-cuda.so"]
        for source in sorted(path for path in (copy / "runtime/cuda").rglob("*") if path.is_file()):
            text = source.read_text()
            for barrier in BARRIER.finditer(text):
                source.write_text(f"{text[: barrier.start()]}(void)0{text[barrier.end() :]}")
                subprocess.run(make, stdout=subprocess.DEVNULL, close_fds=False, check=True)  # for the jobserver
                failed = next((test for test in tests if not passes(Path(test), copy / "build")), None)
                source.write_text(text)
                if failed and failed not in sound:
                    if not passes(Path(failed), build):
                        raise SystemExit(f"{failed} fails with no barrier deleted")
                    sound.add(failed)
                    tests.sort(key=lambda test: test not in sound)
                line = text.count("\n", 0, barrier.start()) + 1
                verdict = f"{Path(failed).name} fails" if failed else "NO TEST FAILS"
                print(f"{source.relative_to(copy)}:{line}: {verdict} without this barrier", flush=True)
                missed += not failed
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
