# RUN: env PYTHONPATH=%root/tools/dev/gpu:%root/test/support %python %s %t %build/double/bin
"""What is wrong with the machine or the flags gives one line and exit 1, and NCCL never hangs a run."""

import os
import signal
import sys
from pathlib import Path

import agreement
from datasets import run_cases
from processes import Process, wait_until


def job(*flags):
    agreement.write_job()
    return [*agreement.compile_job(Path(sys.argv[2]), flags), "--iters=3"]


def double(**settings):
    return {f"DPT_DOUBLE_{name.upper()}": str(value) for name, value in settings.items()}


def test_refusals():
    train = job()
    for flags, env, pattern in [
        (["--backend=cuda"], double(gpus=0), "cannot run on GPUs, as the NVIDIA driver finds no GPU"),
        (["--gpus=0"], double(gpus=0), "use --backend cpu and no --gpus"),
        ([], double(driver=11040), r"driver supports CUDA 11\.4, and this build needs"),
        (["--gpus=0,8"], {}, "there is no GPU 8; this process sees 8"),
        (["--gpus=1,1"], {}, "GPU 1 is named twice"),
        *[([f"--gpus={text}"], {}, "expected numbers and commas") for text in ("0,", "-1", "one", "0 1")],
        ([], double(memory_mb=37), r"GPU 0 has 4\.\d+ MB of memory free, and the plan needs at least \d"),
    ]:
        errors = Process(*train, *flags, env=env).expect(1, pattern)
        assert errors.count("\n") == 1 and not Path("weights.safetensors").exists(), errors
    Process(*train, "--backend=cpu", "--gpus=0").expect(2, "not both")
    Process(*train, env=double(gpus=0)).expect(0, "on the CPU.*, as the NVIDIA driver finds no GPU")


def test_only_several_ranks_need_nccl():
    Path("libnccl.so.2").touch()
    double_folder = Path(sys.argv[2]).parent
    for env, pattern in [
        (double(nccl=22203), r"expected NCCL 2\.23 or later, found 2\.22"),
        ({"LD_LIBRARY_PATH": f"{Path.cwd()}:{double_folder}/lib"}, "several GPUs need NCCL: .*libnccl"),
    ]:
        train = [double_folder.parent / "bin/dpt-run", *job("--devices=2")[1:]]
        env = {"LD_LIBRARY_PATH": f"{double_folder}/lib", **env}
        Process(*train, env=env).expect(1, pattern)
        Process(*train, "--gpus=0", env=env).expect(0, "on GPU 0")


def test_nccl_fails_or_hangs():
    for topology in ("--devices=2", "--shards=2"):
        train = job(topology)
        Process(*train, env=double(nccl_fails=3, trace=1)).expect(1, "(?s)ncclCommAbort.*NCCL failed: remote process")
        Process(*train, "--timeout=2", env=double(nccl_hangs=3)).expect(1, "NCCL has not finished after 2 s")
        errors = Process(*train, "--timeout=2", env=double(nccl_blocks=1)).expect(1, "has not returned after 2 s")
        assert errors.count("error") == 1, errors


def start_shards(train, *environments):
    os.mkdir("store")
    meeting = ["--file-store-path=store", "--interface=lo"]
    return [Process(*train, *meeting, f"--shard-id={k}", env=env) for k, env in enumerate(environments)]


def test_a_lost_shard_is_named():
    survivor, lost = start_shards([*job("--shards=2"), "--iters=1000000", "--log=log"], {}, {})
    wait_until(lambda: Path("log").exists() and Path("log").stat().st_size)
    lost.signal(signal.SIGKILL)
    survivor.expect(1, "error: .*shard 1")


def test_a_lost_shard_is_named_though_a_launch_is_stuck_behind_it():
    survivor, lost = start_shards([*job("--shards=2"), "--timeout=1000"], double(nccl_blocks=1, trace=1), {})
    assert "double: blocked\n" in survivor.process.stderr
    lost.signal(signal.SIGKILL)
    survivor.expect(1, "error: shard 1 .* is gone")


def test_shards_must_agree_on_the_back_end():
    for shard in start_shards(job("--shards=2"), {}, double(gpus=0)):
        shard.expect(1, "shard 0 would run on GPUs and shard 1 on the CPU")


run_cases(globals())
