"""The rates of dpt and of PyTorch on one GPU, for the nets of tools/dev/bench, which must be on Python's path."""

import importlib
import json
import statistics
import time
from pathlib import Path

from agreement import execute
from nets import write_net
from workloads import WORKLOADS

BATCHES = {"lenet": 128, "mlp": 128, "resnet20": 128, "resnet50": 64}
WARM_UP, TIMED = 10, 40


def dpt_rate(programs: Path, name: str, tf32: bool) -> float:
    batch, net = BATCHES[name], write_net(name, Path(name))
    data = f"--input=data={'x'.join(map(str, (batch, *WORKLOADS[name].sample)))}"
    execute(programs / "dpt-compile", net, "-o", "plan", "--optimizer=nesterov", "--lr=0.001", data)
    flags = ["--backend=cuda", "--synthetic", f"--iters={WARM_UP + TIMED}", "--log=log", *["--tf32"] * tf32]
    execute(programs / "dpt-run", "plan", *flags)
    seconds = [float(json.loads(line)["seconds"]) for line in Path("log").read_text().splitlines()]
    return batch / statistics.median(seconds[WARM_UP:])


def torch_rate(name: str, tf32: bool, device: str = "cuda") -> float | None:
    """Channels last, with cuDNN's benchmark on, and the data already on the GPU. None if PyTorch cannot use one."""
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return None
    if device == "cuda" and not torch.cuda.is_available():
        return None
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    batch, sample, classes = BATCHES[name], WORKLOADS[name].sample, WORKLOADS[name].classes
    net = torch.nn.Sequential(*importlib.import_module("peer_torch").NETS[name](classes))
    net.to(device, memory_format=torch.channels_last)
    data, label = torch.randn(batch, *sample, device=device), torch.randint(classes, (batch,), device=device)
    data = data.to(memory_format=torch.channels_last) if data.dim() == 4 else data
    sgd = torch.optim.SGD(net.parameters(), 1e-3, 0.9, weight_decay=1e-4, nesterov=True, fused=True)
    for updates in (WARM_UP, TIMED):
        start = time.perf_counter()
        for _ in range(updates):
            sgd.zero_grad()
            loss = torch.nn.functional.cross_entropy(net(data), label)
            loss.backward()
            sgd.step()
        loss.item()  # waits for the GPU
    rate = batch * TIMED / (time.perf_counter() - start)
    torch.cuda.empty_cache()
    return rate
