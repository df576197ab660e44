# RUN: env PYTHONPATH=$PYTHONPATH:%root/tools/dev/gpu %python %s %t %build/double/bin
"""16-bit training on the double follows float on the CPU, and all shards skip an update that overflows in one."""

import os
import sys
from pathlib import Path

import numpy as np
from caffe_nets import compile_net, inputs, layer, product, read_caffemodel, read_safetensors, run_plan
from datasets import run, run_cases, says
from transformer_nets import TRANSFORMERS, write_model

os.environ["PATH"] = os.pathsep.join([sys.argv[2], os.environ["PATH"]])
random = np.random.default_rng(0)
FEEDS = {
    "x": random.uniform(-0.5, 0.5, (32, 2, 4, 4)).astype(np.float32),
    "y": random.uniform(-0.2, 0.2, (32, 3)).astype(np.float32),
}


def net(loss_weight=1.0, activation="TanH"):
    window = 'convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } }'
    return (
        inputs(x=(8, 2, 4, 4), y=(8, 3))
        + layer("conv", "Convolution", "x", window)
        + layer("active", activation, "conv")
        + product("fc", "active", 3)
        + layer("loss", "EuclideanLoss", "fc y", f"loss_weight: {loss_weight}")
    )


def saved_weights():
    return np.concatenate([blob.ravel() for blobs in read_caffemodel("saved.caffemodel").values() for blob in blobs])


def train(updates, *flags, **feeds):
    """Gives the log and all the weights."""
    log = run_plan("--iters", updates, "--save", "saved.caffemodel", *flags, **FEEDS | feeds)
    return log, saved_weights()


def scales(log):
    return [line["outputs"]["loss_scale"] for line in log]


def follows_float(dtype, within, loss_weight, *flags):
    compile_net(net(loss_weight), *flags)
    run("dpt-run", "plan", "--backend=cpu", "--synthetic", "--iters=0", "--save=saved.caffemodel")
    start = saved_weights()
    float_log, expected = train(4, "--backend=cpu")
    compile_net(net(loss_weight), "--dtype", dtype, *flags)
    log, found = train(4, "--backend=cuda")
    assert 0 < np.linalg.norm(found - expected) < within * np.linalg.norm(expected - start)
    np.testing.assert_allclose([line["loss"] for line in log], [line["loss"] for line in float_log], rtol=within)
    return log


def test_bf16():
    follows_float("bf16", 2e-2, 1, "--devices=2")
    said = run("dpt-run", "plan", "--synthetic", "--iters=1", env=os.environ | {"DPT_DOUBLE_TRACE": "1"})
    says(said, "(test double), in bf16", "convolution bf16 NHWC engine 3, with bias", "cublasLtMatmul bf16 with bias")
    said = run("dpt-run", "plan", "--synthetic", "--iters=1", status=1, env=os.environ | {"DPT_DOUBLE_MAJOR": "7"})
    says(said, "bf16 needs compute capability 8.0, and GPU 0 has 7.0; compile with --dtype float16")


def test_a_fused_relu_keeps_a_nan():
    compile_net(net(activation="ReLU"), "--dtype=bf16")
    np.save("x.npy", np.full_like(FEEDS["x"], np.nan))
    np.save("y.npy", FEEDS["y"])
    command = "dpt-run", "plan", "--feed=x=x.npy", "--feed=y=y.npy", "--iters=1"
    said = run(*command, status=1, env=os.environ | {"DPT_DOUBLE_TRACE": "1"})
    says(said, "with bias and ReLU", "the loss is not a number")


def test_attention_by_cudnn_keeps_its_statistics():
    write_model(TRANSFORMERS["tiny-gpt"], Path("model.onnx"))
    run("dpt-compile", "model.onnx", "-o", "plan", "--input=data=4x16", "--loss=next-token", "--dtype=bf16")
    np.save("data.npy", random.integers(101, size=(4, 16)))

    def trained(*flags, updates=1, **settings):
        """Gives how often cuDNN ran attention and its gradient, and the weights."""
        command = ["dpt-run", "plan", "--feed=data=data.npy", f"--iters={updates}", "--save=saved.safetensors", *flags]
        said = run(*command, env=os.environ | {"DPT_DOUBLE_TRACE": "1"} | settings)
        weights = np.concatenate([array.ravel() for array in read_safetensors("saved.safetensors").values()])
        return (said.count("double: attention bf16"), said.count("double: attention gradient bf16")), weights

    calls, expected = trained(DPT_DOUBLE_CUDNN_VERSION="91500")
    assert calls == (0, 0)
    step = np.linalg.norm(expected - trained(updates=0)[1])
    for flags, wanted in ([], (2, 2)), (["--deterministic"], (2, 0)):
        calls, found = trained(*flags)
        assert calls == wanted and np.linalg.norm(found - expected) < 2e-2 * step


def test_gradients_too_small_for_float16_still_train():
    log = follows_float("float16", 5e-3, 1e-6, "--lr=1e4", "--weight-decay=0", "--shards=2", "--shard-optimizer")
    assert scales(log) == [65536] * 4


def test_slices_are_unscaled_for_clipping():
    follows_float("float16", 5e-3, 1, "--clip-gradients=0.3", "--accumulate=2", "--devices=2", "--shard-weights")


def test_clipping_and_decay_see_unscaled_gradients():
    flags = "--clip-gradients=0.3", "--weight-decay=0.1", "--accumulate=2", "--devices=2"
    assert scales(follows_float("float16", 5e-3, 1, *flags)) == [65536] * 4


def test_an_overflow_in_one_shard_and_one_batch():
    y = FEEDS["y"].copy()
    y[23] = 100  # in the second update's first batch, among the last shard's rows
    compile_net(net(), "--dtype=float16", "--shards=2", "--accumulate=2")
    _, first = train(1, y=y)
    log, second = train(2, "--checkpoint-dir=checkpoints", y=y)
    assert scales(log) == [65536, 32768] and np.array_equal(first, second)
    resumed_log, resumed = train(3, "--checkpoint-dir=checkpoints", "--resume", y=y)
    log, third = train(3, y=y)
    assert scales(resumed_log) == scales(log) == [65536, 32768, 32768]
    assert np.array_equal(resumed, third) and not np.array_equal(second, third)


run_cases(globals())
