# RUN: %python %s %build/sm_90
# REQUIRES: cuobjdump
# UNSUPPORTED: sanitize
"""On an H100, the kernels that move most of a step's bytes move 16 at a time."""

import re
import subprocess
import sys
from pathlib import Path

# By file: part of a kernel's name, as a regular expression, and its fewest 128-bit loads and stores of global memory.
# The factors for each channel of a pack are wide loads too, and a run of floats takes two.
FLOATS, NARROW = r"pack<\(dpt_type\)1>", r"pack<\(dpt_type\)[67]>"
HOT_KERNELS = {
    "sweeps": [
        (r"moments<.*pack<", 4, 0),
        (rf"normalise<.*{FLOATS}, 1>", 4, 2),
        (rf"normalise<.*{FLOATS}, 4>", 7, 2),
        (rf"normalise<.*{NARROW}", 10, 2),
        (rf"gradient_sums<.*{FLOATS}, 1>", 4, 1),
        (rf"gradient_sums<.*{FLOATS}, 4>", 7, 1),
        (rf"gradient_sums<.*{NARROW}", 10, 1),
        (rf"gradient<.*{FLOATS}, 1>", 4, 2),
        (rf"gradient<.*{FLOATS}, 4>", 9, 2),
        (rf"gradient<.*{NARROW}", 14, 2),
    ],
    "pools": [(r"pool(_gradient)?_kernel<.*pack<", 1, 1)],
    "batches": [(r"update_kernel", 4, 3)],
    "scatter": [(r"scatter_kernel<.*pack<", 2, 1)],
    "formulas": [
        (r"runs_(copy|move_floats|gather_floats|dropout|dropout_gradient)>", 2, 3),
        (r"runs_fill_floats>", 0, 3),
        (r"runs_(chain|weighted_sum)>", 8, 3),
        (r"runs_(sum_columns|softmax_loss_gradient)>", 4, 3),
        (r"runs_hits>", 2, 0),
        (r"runs_(softmax|attention_weights)>", 12, 5),
        (r"runs_(softmax_gradient|attention_slopes)>", 8, 3),
        (r"runs_layer_norm(_gradient)?>", 14, 3),
        (r"runs_layer_norm_sums>", 4, 6),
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
            loads, stores = (len(re.findall(rf"\b{kind}G?\.\S*128", kernels[name])) for kind in ("LD", "ST"))
            if loads < least_loads or stores < least_stores:
                faults.append(
                    f"{name}: expected {least_loads} loads and {least_stores} stores, found {loads} and {stores}"
                )
assert not faults, "\n".join(faults)
