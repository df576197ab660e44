"""Real processes, for the tests of jobs with several shards."""

import atexit
import os
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

PATIENCE = 60  # seconds; only a hang takes this long


class Process:
    """Runs in the background, and is killed when the test ends."""

    def __init__(self, *command, env=None, **options):
        self.command = [str(word) for word in command]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(self.command, env={**os.environ, **(env or {})}, **pipes, **options)
        self.pid = self.process.pid
        self.signal = self.process.send_signal
        atexit.register(self.process.kill)

    def line(self):
        line = self.process.stdout.readline()
        assert line, f"{self.command} ended early: {self.process.stderr.read()}"
        return line

    def expect(self, code, pattern=""):
        """Waits for the end, checks the exit code and stderr, and gives stderr."""
        self.output, errors = self.process.communicate(timeout=PATIENCE)
        found = self.process.returncode
        assert found == code and re.search(pattern, errors), (
            f"{' '.join(self.command)}\nexpected exit {code} and '{pattern}', found exit {found} and:\n{errors}"
        )
        return errors


def expect_all(processes, code, pattern=""):
    for process in processes:
        process.expect(code, pattern)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.002)


def fresh_folder(path):
    shutil.rmtree(path, ignore_errors=True)
    os.makedirs(path)
    return path


def run_cases(cases):
    """Runs the functions side by side, since they mostly wait for timeouts."""
    with ThreadPoolExecutor(4) as pool:
        for future in [pool.submit(case) for case in cases]:
            future.result()
