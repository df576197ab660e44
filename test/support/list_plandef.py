"""Prints a PlanDef, as protoc decodes it, with one line for each op and each step."""

import re
import subprocess
import sys
from pathlib import Path

root = Path(__file__).parents[2]
text = subprocess.run(
    ["protoc", f"-I{root}", "--decode=caffe2.PlanDef", "proto/caffe2.proto"],
    input=Path(sys.argv[1]).read_bytes(),
    stdout=subprocess.PIPE,
    check=True,
).stdout.decode()


def values(block, field):
    return [value.strip('"') for value in re.findall(rf"^ *(?:{field}): (.*)$", block, re.MULTILINE)]


for kind, block in re.findall(r"^(\w+) \{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL):
    if kind == "execution_step":
        print("step", *values(block, "network|num_iter"))
        continue
    print("net", values(block, "name")[0])
    for op in re.findall(r"^  op \{\n(.*?)^  \}", block, re.MULTILINE | re.DOTALL):
        arguments = [
            values(arg, "name")[0] + "=" + ",".join(values(arg, "i|f|s|ints|floats"))
            for arg in re.findall(r"arg \{\n(.*?)\}", op, re.DOTALL)
        ]
        call = f"{values(op, 'type')[0]}({', '.join(values(op, 'input'))})"
        print(", ".join(values(op, "output")), "=", call, *arguments, *values(op, "engine"))
