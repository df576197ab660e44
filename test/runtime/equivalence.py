# RUN: %python %s %t 0 48
"""The promise: a random net trains to the same weights on one device with -O0 as on a random topology with all passes.
The arguments are a folder, the first seed and the number of seeds, and any flags for the second run. A seed that fails
leaves its files in the folder."""

import json
import os
import random
import shutil
import sys
from pathlib import Path

import numpy as np
from datasets import run
from processes import fresh_folder
from random_nets import Net

# A delta far above rounding, or a gradient that is only noise would take a whole step.
SOLVERS = [
    'type: "SGD" momentum: 0.9 regularization_type: "L1"',
    'type: "Nesterov" momentum: 0.9',
    'type: "AdaGrad" delta: 0.01',
    'type: "RMSProp" rms_decay: 0.9 delta: 0.01',
    'type: "AdaDelta" momentum: 0.9 delta: 0.01',
    'type: "Adam" momentum: 0.9 delta: 0.01',
]
OWN_OPTIMIZERS = ["plain", "sgd", "nesterov", "adam", "adagrad", "rmsprop", "lars"]


def write_net(rng, net, brings_gradients):
    """Gives the flags that say how it trains."""
    clips, flags = rng.random() < 0.3, []
    if brings_gradients:
        text = net.training(rng.choice(OWN_OPTIMIZERS), clips)
    else:
        text = net.forward()
        Path("solver").write_text(f'base_lr: 0.02 lr_policy: "fixed" weight_decay: 0.01 {rng.choice(SOLVERS)}')
        flags += rng.choice([["--solver=solver"]] * 3 + [["--momentum=0"], ["--optimizer=rmsprop", "--lr=0.001"]])
        flags += ["--clip-gradients=0.5"] * clips + ["--freeze-bn"] * (rng.random() < 0.15)
    Path("net.pbtxt").write_text(text)
    Path("net_init.pbtxt").write_text(net.init)
    return [*flags, f"--accumulate={rng.choice([1, 1, 2, 3])}", "--sync-bn"]


def write_inputs(seed, net):
    """Gives the flags for dpt-compile, and those for dpt-run."""
    numbers, shapes, feeds = np.random.default_rng(seed), [], []
    for name, (shape, dtype) in net.inputs.items():
        values = numbers.uniform(*(0, 3) if name == "label" or "share" in name else (-1, 1), (37, *shape))
        np.save(name, values.astype(dtype))
        shapes.append(f"--input={name}={'x'.join(map(str, (net.batch, *shape)))}:{np.dtype(dtype).name}")
        feeds.append(f"--feed={name}={name}.npy")
    return [shape.removesuffix("32") if "float" in shape else shape for shape in shapes], feeds


def read_weights(path):
    data = Path(path).read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    entries = {name: entry for name, entry in json.loads(data[8:start]).items() if name != "__metadata__"}
    return {name: np.frombuffer(data[start:][slice(*e["data_offsets"])], np.float32) for name, e in entries.items()}


def train(name, compile_flags, run_flags):
    """Gives the weights and the logged numbers, by name."""
    commands = [
        ["dpt-compile", "net.pbtxt", "-o", f"{name}.plan", *compile_flags],
        ["dpt-run", f"{name}.plan", "--iters=3", f"--save={name}.safetensors", f"--log={name}.log", *run_flags],
    ]
    Path(f"{name}.sh").write_text("".join(" ".join(command) + "\n" for command in commands))
    for command in commands:
        run(*command, timeout=60)
    results = read_weights(f"{name}.safetensors")
    for line in map(json.loads, Path(f"{name}.log").read_text().splitlines()):
        for key, value in {"loss": line["loss"], "lr": line["lr"], **line["outputs"]}.items():
            results[f"{key} in update {line['iter']}"] = np.array([value])
    return results


def check(seed):
    rng = random.Random(seed)
    devices, shards = rng.choice([(1, 1), (2, 1), (3, 1), (4, 1), (6, 1), (1, 2), (2, 2), (2, 3)])
    net = Net(rng, devices * shards * rng.randint(1, 3))
    shapes, feeds = write_inputs(seed, net)
    flags = write_net(rng, net, brings_gradients=seed % 2) + shapes
    topology = [f"--devices={devices}", f"--shards={shards}", f"--bucket-size={rng.choice([0, 0.0005, 0.005, 25])}"]
    topology += (
        rng.choice([[], [], ["--no-overlap"], ["-O0"]]) + [["--shard-optimizer"], ["--shard-weights"], []][seed % 3]
    )
    feeds += [f"--seed={seed}", *rng.choice([[], ["--shuffle"]])]
    threads = f"--threads={rng.choice([1, 1, 2])}"

    expected = train("one", [*flags, "-O0"], [*feeds, "--threads=1", "--backend=cpu"])
    found = train("many", flags + topology, [*feeds, threads, *sys.argv[4:]])
    assert found.keys() == expected.keys() and any(weight.name in found for weight in net.weights)
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-4, atol=1e-5, err_msg=name)
    if seed % 8 < 2:
        train("again", flags + topology, [*feeds, threads, *sys.argv[4:]])
        for suffix in ("plan", "safetensors"):
            assert Path(f"again.{suffix}").read_bytes() == Path(f"many.{suffix}").read_bytes(), f"two {suffix} files"


os.environ["OMP_WAIT_POLICY"] = "passive"
root, first, count, failures = Path(sys.argv[1]).absolute(), int(sys.argv[2]), int(sys.argv[3]), 0
for seed in range(first, first + count):
    os.chdir(fresh_folder(root / str(seed)))
    try:
        check(seed)
        shutil.rmtree(root / str(seed))
    except AssertionError as error:
        print(f"seed {seed}: {error}", file=sys.stderr)
        failures += 1
sys.exit(failures > 0)
