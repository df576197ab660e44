# RUN: %python %s %root/runtime/cuda %build/sm_90
# UNSUPPORTED: sanitize
"""On an H100, by ptxas's report, no kernel spills, and each leaves room for several blocks on a multiprocessor. Only
those that take one element a thread may keep an array in local memory."""

import re
import sys
from pathlib import Path

MOST_REGISTERS = 80  # three blocks of 256 threads

faults = []
for source in Path(sys.argv[1]).glob("*.cu"):
    reports = Path(sys.argv[2], f"{source.stem}.ptxas").read_text().split("Compiling entry function ")
    reports = [report for report in reports if re.match(r"'\w+' for 'sm_90'", report)]
    assert reports, f"no kernel of {source.name} was compiled for sm_90"
    for report in reports:
        spilled_bytes = [int(size) for size in re.findall(r"(\d+) bytes spill", report)]
        registers = int(re.search(r"Used (\d+) registers", report)[1])
        has_stack = int(re.search(r"(\d+) bytes stack frame", report)[1]) and "map_kernel" not in report.split()[0]
        if max(spilled_bytes) or has_stack or registers > MOST_REGISTERS:
            faults.append(report)
assert not faults, "".join(faults)
