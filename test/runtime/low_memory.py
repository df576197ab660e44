# Under a limit on its address space, a run trains or says what it lacks. The sanitizers need too much of that space.
# UNSUPPORTED: sanitize
# RUN: %python %s %t
import re
import subprocess

from datasets import run_cases
from resumable import make_plan


def limited(megabytes, *flags):
    command = ["prlimit", "--core=0", f"--as={megabytes << 20}", "dpt-run", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)


def test_every_limit():
    make_plan("plan", 2)
    least = next(size for size in range(8, 4096, 8) if limited(size, "--version").returncode == 0)
    for size in range(least, least + 100, 3):
        done = limited(size, "plan", "--backend=cpu", "--synthetic", "--threads=1", "--iters=1")
        told = done.returncode == 1 and re.search("memory|alloc|thread", done.stderr.splitlines()[-1])
        assert done.returncode == 0 or told, f"under {size} MB: exit {done.returncode}\n{done.stderr}"


run_cases(globals())
