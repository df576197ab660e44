"""What gpu-check finds on a machine: its GPUs, and the libraries that the back end will load."""

from __future__ import annotations

import ctypes
import os
import re
import subprocess
from pathlib import Path

import wheels

MODULE = "libdpt-cuda.so"
STUB_DRIVER, NO_DEVICE = 34, 100  # of CUresult


class Unfit(Exception):
    """There is a GPU, and dpt cannot be tested on it."""


def gpus() -> list[str]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        if any(Path("/dev").glob("nvidia[0-9]*")):
            raise Unfit(f"the driver's library does not load: {error}") from error
        return []
    result = driver.cuInit(0)
    if result in (STUB_DRIVER, NO_DEVICE):
        return []
    if result:
        raise Unfit(f"the driver does not start (error {result}); see nvidia-smi")
    count, device, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    driver.cuDeviceGetCount(ctypes.byref(count))
    names = []
    for ordinal in range(count.value):
        driver.cuDeviceGet(ctypes.byref(device), ordinal)
        driver.cuDeviceGetName(name, len(name), device)
        names.append(name.value.decode())
    return names


def library_folders(build: Path) -> list[str]:
    """The user's come first."""
    own = [build / "lib/dpt", *(prefix / "lib" for prefix in wheels.prefixes())]
    return [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")), *map(str, own)]


def libraries(build: Path) -> list[str]:
    """The files of NVIDIA's that the back end is linked with."""
    folders = library_folders(build)
    module = next((path for folder in folders if (path := Path(folder, MODULE)).exists()), None)
    if not module:
        raise Unfit(f"{build} has no CUDA back end")
    environment = {**os.environ, "LD_LIBRARY_PATH": ":".join(folders)}
    listing = subprocess.run(["ldd", module], env=environment, capture_output=True, text=True, check=False).stdout
    found = dict(re.findall(r"(libcu\S+) => (not found|\S+)", listing))
    missing = [name for name, path in found.items() if path == "not found"]
    if missing:
        raise Unfit(
            f"cannot find {' or '.join(missing)}; run this with the Python that has PyTorch, whose major version of "
            "CUDA must be this build's, or set LD_LIBRARY_PATH"
        )
    return list(found.values())


def describe(build: Path, names: list[str]) -> list[str]:
    files = libraries(build)
    version = subprocess.run([build / "bin/dpt-run", "--version"], capture_output=True, text=True, check=False)
    if version.returncode:
        raise Unfit(f"dpt-run does not start: {version.stderr.strip()}")
    driver = Path("/proc/driver/nvidia/version")
    return [
        version.stdout.strip(),
        *(f"{names.count(name)} x {name}" for name in dict.fromkeys(names)),
        *(driver.read_text().splitlines()[:1] if driver.exists() else []),
        f"{len(os.sched_getaffinity(0))} cores",
        *files,
    ]
