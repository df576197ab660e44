"""Caffe2 text nets from a short form. As a program, it turns each NAME.net that it is given into NAME.pbtxt and,
if it has initial values, NAME_init.pbtxt, in the current folder.

    y, z = Type(a, b) kernel=3 scale=0.5 pads=[1,1,0,0] order="NHWC"     an op and its arguments
    init w = ConstantFill() shape=[3]                                    an op of the init net
    weights w=4x3 b=4                                                    small random values, in the init net
    external_output: "y"                                                 any other line stays as it is
"""

import ast
import re
import sys
from pathlib import Path

FIELDS = {int: "i", float: "f", str: "s"}


def argument(name, value):
    if isinstance(value, list):
        field = "floats" if any(isinstance(item, float) for item in value) else "ints"
        return f' arg {{ name: "{name}"{"".join(f" {field}: {item}" for item in value)} }}'
    return f' arg {{ name: "{name}" {FIELDS[type(value)]}: {value!r} }}'


def op(kind, inputs, outputs, **arguments):
    blobs = [f' input: "{name}"' for name in inputs] + [f' output: "{name}"' for name in outputs]
    return f'op {{ type: "{kind}"{"".join(blobs)}{"".join(argument(*item) for item in arguments.items())} }}\n'


def expand(line):
    match = re.fullmatch(r"(.*?) *= (\w+)\((.*?)\)(.*)", line)
    if not match or line.startswith("#"):
        return line + "\n"
    outputs, kind, inputs, rest = match.groups()
    arguments = {name: ast.literal_eval(value) for name, value in re.findall(r"(\w+)=(\S+)", rest)}
    return op(kind, inputs.replace(",", " ").split(), outputs.replace(",", " ").split(), **arguments)


def write(stem, text):
    init, net = "", ""
    for line in map(str.strip, text.strip().splitlines()):
        if line.startswith("weights "):
            for name, shape in re.findall(r"(\S+)=(\S+)", line):
                init += op("GaussianFill", [], [name], shape=[int(size) for size in shape.split("x")], std=0.3)
        elif line.startswith("init "):
            init += expand(line.removeprefix("init "))
        else:
            net += expand(line)
    Path(f"{stem}.pbtxt").write_text(net)
    if init:
        Path(f"{stem}_init.pbtxt").write_text(init)
    return f"{stem}.pbtxt"


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        write(path.stem, path.read_text())
