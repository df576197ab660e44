# RUN: %python %s %build/sm_90
# REQUIRES: cuobjdump
# UNSUPPORTED: sanitize
"""On an H100, the kernels that move most of a step's bytes move 16 at a time."""

import re
import subprocess
import sys
from pathlib import Path

# By file: part of a kernel's name, as a regular expression, and its fewest 128-bit loads and stores of global memory.
# Channels last, the factors for each channel are wide loads too.
HOT_KERNELS = {
    "images": [
        (r"images<4, false>::bias\b", 1, 1),
        (r"images<4, true>::bias\b", 2, 1),
        (r"images<4, false>::norm\b", 2, 1),
        (r"images<4, true>::norm\b", 5, 1),
        (r"images<4, false>::norm_gradient\b", 2, 1),
        (r"images<4, true>::norm_gradient\b", 6, 1),
        (r"images<4, \w+>::moments\b", 1, 0),
        (r"images<4, false>::sums\b", 4, 1),
        (r"images<4, true>::sums\b", 5, 1),
    ],
}


def kernels_of(file):
    """The machine code of each, by name."""
    listing = subprocess.check_output(["cuobjdump", "-sass", "-arch=sm_90", Path(sys.argv[1], f"{file}.o")])
    parts = subprocess.check_output("c++filt", input=listing).decode().split("Function : ")[1:]
    return dict(part.split("\n", 1) for part in parts)


faults = []
for file, wanted in HOT_KERNELS.items():
    kernels = kernels_of(file)
    for pattern, least_loads, least_stores in wanted:
        names = [name for name in kernels if re.search(pattern, name)]
        assert names, f"no kernel of {file}.cu matches {pattern}"
        for name in names:
            loads, stores = (len(re.findall(rf"\b{kind}\.\S*128", kernels[name])) for kind in ("LDG", "STG"))
            if loads < least_loads or stores < least_stores:
                faults.append(
                    f"{name}: expected {least_loads} loads and {least_stores} stores, found {loads} and {stores}"
                )
assert not faults, "\n".join(faults)
