# RUN: %python %s %t
"""Whole runs of small Caffe2 nets, against NumPy."""

import json
import os
import signal
from pathlib import Path

import netdefs
import numpy as np
from datasets import minidb, protos, rng, run, run_cases, same
from processes import Process, wait_until

W = np.array([[0.5, -1, 0.25], [0.75, 0.5, -0.5]])
CLASSIFIER = f"""
    init w = GivenTensorFill() shape=[2,3] values={str(W.ravel().tolist()).replace(" ", "")}
    y = FC(x, w)
    p = Softmax(y)
"""


def compile_net(text, *flags):
    run("dpt-compile", netdefs.write("net", text), "-o", "plan", *flags)


def logged(*flags):
    run("dpt-run", "plan", "--log=log", *flags)
    return [json.loads(line) for line in Path("log").read_text().splitlines()]


def samples(count, flag="--feed", stem=""):
    x, label = rng.normal(size=(count, 3)), rng.integers(0, 2, count)
    np.save(f"{stem}x", x)
    np.save(f"{stem}label", label)
    return x, label, [f"{flag}=x={stem}x.npy", f"{flag}=label={stem}label.npy"]


def softmax(x, w):
    powers = np.exp(x @ w.T)
    return powers / powers.sum(1, keepdims=True)


def metrics(x, label, w):
    p = softmax(x, w)
    return [-np.log(p[np.arange(len(x)), label]).mean(), (p.argmax(1) == label).mean()]


def test_log():
    """The loss is the global batch's before the update, without the decay. Batches wrap in the middle."""
    x, label, feeds = samples(20)
    flags = ["--lr=0.5", "--momentum=0", "--weight-decay=0.1", "--lr-policy=exp", "--gamma=0.5"]
    compile_net(CLASSIFIER, "--input=x=8x3", "--devices=2", "--shards=2", *flags)
    lines, w = logged("--epochs=1", *feeds), W
    assert [line["iter"] for line in lines] == [1, 2, 3]
    for done, line in enumerate(lines):
        rows, rate = np.arange(8 * done, 8 * done + 8) % 20, 0.5 ** (done + 1)
        assert list(line) == ["iter", "phase", "loss", "lr", "seconds", "outputs"]
        assert line["phase"] == "train" and line["seconds"] > 0 and list(line["outputs"]) == ["accuracy"]
        same([line["loss"], line["outputs"]["accuracy"], line["lr"]], [*metrics(x[rows], label[rows], w), rate], 1e-6)
        w = w - rate * ((softmax(x[rows], w) - np.eye(2)[label[rows]]).T @ x[rows] / 8 + 0.1 * w)


def test_number_that_is_not_finite():
    _, _, feeds = samples(4)
    metric = "zero = Scale(x) scale=0.0\nratio = Div(x, zero)\nodd = SumSqrElements(ratio)"
    compile_net(CLASSIFIER + metric, "--input=x=4x3")
    assert logged("--iters=1", *feeds)[0]["outputs"]["odd"] is None


def test_pass_counts_every_sample_once():
    """Whatever is left over, and though some devices get no batch. With a rate of 0 the weights stay as they are."""
    _, _, feeds = samples(12)
    test_net = netdefs.write("test", "y = FC(x, w)\np, loss = SoftmaxWithLoss(y, label)\naccuracy = Accuracy(p, label)")
    compile_net(CLASSIFIER, "--input=x=6x3", "--devices=3", "--shards=2", "--lr=0", "--test-net", test_net)
    for count in (1, 6, 11, 53):
        x, label, test_feeds = samples(count, "--test-feed", "test_")
        lines = logged("--iters=3", *feeds, *test_feeds)
        tests = [line for line in lines if line["phase"] == "test"]
        assert [line["iter"] for line in tests] == [2, 3], "after each epoch, and at the end"
        for line in tests + logged("--test-only", *test_feeds):
            same([line["loss"], line["outputs"]["accuracy"]], metrics(x, label, W), 1e-6)


def test_derived_pass_is_the_same_on_any_topology():
    """--test-iters counts global batches, and a loss that is a sum is over the net's own batch."""
    x, label, _ = samples(24)
    minidb("db", [protos(np.float32(row), np.int32(n)) for row, n in zip(x, label, strict=True)])
    reader = 'init db = CreateDB() db="db" db_type="minidb"\nx, label = TensorProtosDBInput(db) batch_size=6'
    summed = "entropy = LabelCrossEntropy(p, label)\nloss = SumElements(entropy)"
    for devices in (1, 3):
        for ending, factor in [("", 1), (summed, 6)]:
            compile_net(reader + CLASSIFIER + ending, f"--devices={devices}", "--test-data=db", "--test-iters=2")
            same(logged("--test-only")[0]["loss"], factor * metrics(x[:12], label[:12], W)[0], 1e-5)


def test_inference_for_any_row_count():
    compile_net(CLASSIFIER, "--input=x=5x3", "--devices=2", "--shards=2", "--forward-only", "--output=y")
    for count in (1, 7, 8, 9, 35):
        x, _, feeds = samples(count)
        run("dpt-run", "plan", feeds[0], "--fetch=p=p.npy", "--fetch=y=y.npy")
        same(np.load("p.npy"), softmax(x, W), 1e-6)
        same(np.load("y.npy"), x @ W.T, 1e-6)


def test_seed_decides_the_initial_values():
    """Two weights with one filler differ, and the topology changes neither."""
    np.save("x", np.zeros((2, 50)))
    drawn = []
    for seed, devices in [(1, 1), (1, 2), (2, 1)]:
        net = "weights u=50 v=50\na = Add(x, u)\nb = Add(x, v)\ny = Concat(a, b)"
        compile_net(net, "--input=x=2x50", f"--devices={devices}", "--forward-only")
        run("dpt-run", "plan", "--feed=x=x.npy", "--fetch=y=y.npy", f"--seed={seed}")
        drawn.append(np.load("y.npy"))
    same(drawn[0], drawn[1][::-1])
    assert len(np.unique([drawn[0], drawn[2]])) == 200


def test_gradient_ops_of_every_age():
    """A net of 2018, with its device options, and one of 1.10, each against dpt's own gradients."""
    forward = """
        weights w=3x3 b=3 a=1
        init q = UniformFill() shape=[3] min=1.0 max=2.0
        init one = ConstantFill() shape=[1] value=1.0
        h = FC(x, w)
        d = Sub(h, b) broadcast=1
        r = Div(d, q) broadcast=1
        s = Sigmoid(h)
        t = Div(r, s)
        y = WeightedSum(t, a, h, a) grad_on_w=1
        p, loss = SoftmaxWithLoss(y, label)
    """
    backward = """
        seed = ConstantFill(loss) value=1.0
        dy = SoftmaxWithLossGradient(y, label, p, seed)
        dt, dh1, da1, da2 = WeightedSumGradient(dy, t, a, h, a) grad_on_w=1
        da = Sum(da1, da2)
        {division}
        dh2 = SigmoidGradient(s, ds)
        dd, dq = DivGradient(dr, d, q, r) broadcast=1
        {subtraction}
        dh = Sum(dh1, dh2, dh3)
        dw = FCGradient(x, w, dh)
        init i = ConstantFill() shape=[1] value=0
        {count}
        lr = LearningRate(i) base_lr=-0.01 policy="fixed"
    """ + "\n".join(f"{name} = WeightedSum({name}, one, d{name}, lr)" for name in "wbaq")
    old = backward.format(
        division="dr, ds = DivGradient(s, t, dt)",
        subtraction="dh3 = Copy(dd)\nn = Negative(dd)\ndb = SumReduceLike(n, b)",
        count='op { type: "Iter" output: "i" }\ntype: "dag" device_option { device_type: 1 cuda_gpu_id: 0 }',
    )
    new = backward.format(
        division="dr, ds = DivGradient(dt, r, s, t)",
        subtraction="dh3, db = SubGradient(dd, h, b) broadcast=1",
        count="init mutex = CreateMutex()\ni = AtomicIter(mutex, i)",
    )
    _, _, feeds = samples(4)
    compile_net(forward, "--input=x=4x3", "--momentum=0", "--weight-decay=0")
    expected = [line["loss"] for line in logged("--iters=4", *feeds)]
    assert expected[3] < expected[0] - 1e-3
    for ops in (old, new):
        compile_net(forward + ops, "--input=x=4x3", "--input=label=4", "--devices=2")
        same([line["loss"] for line in logged("--iters=4", *feeds)], expected, 1e-5)


def start_shards():
    """Gives a job that has begun to train, and its shards' process ids."""
    compile_net(CLASSIFIER, "--input=x=6x3", "--shards=3")
    job = Process("dpt-run", "plan", "--synthetic", "--iters=1000000000", "--log=log", start_new_session=True)
    wait_until(lambda: Path("log").exists() and Path("log").stat().st_size)
    shards = [int(pid) for pid in Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()]
    assert len(shards) == 3
    return job, shards


def is_running(pid):
    try:
        return "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_ctrl_c_leaves_no_shard():
    job, shards = start_shards()
    os.killpg(job.pid, signal.SIGINT)
    job.expect(128 + signal.SIGINT, "stopped by a signal after update")
    assert not any(map(is_running, shards))


def test_failure_leaves_no_shard():
    job, shards = start_shards()
    os.kill(shards[1], signal.SIGKILL)
    job.expect(1, "shard 1")
    assert not any(map(is_running, shards))


def test_killed_launcher_leaves_no_shard():
    job, shards = start_shards()
    job.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, shards)))


def test_openmp_limits():
    compile_net("weights w=64x1024\ny = FC(x, w)\np = Softmax(y)", "--input=x=8x1024")
    expected = [line["loss"] for line in logged("--synthetic", "--iters=3", "--threads=1")]
    one_core = ["taskset", "-c", min(os.sched_getaffinity(0))]
    for setting in "OMP_THREAD_LIMIT=1", "OMP_MAX_ACTIVE_LEVELS=0", "OMP_DYNAMIC=true":
        run("env", setting, *one_core, "dpt-run", "plan", "--synthetic", "--iters=3", "--threads=2", "--log=log")
        same([json.loads(line)["loss"] for line in Path("log").read_text().splitlines()], expected, 1e-5)


def test_openmp_binds_no_device():
    compile_net(CLASSIFIER, "--input=x=6x3", "--devices=2")
    job = Process("dpt-run", "plan", "--synthetic", "--iters=1000000000", "--log=-", env={"OMP_PROC_BIND": "true"})
    job.line()
    cores = [os.sched_getaffinity(int(thread)) for thread in os.listdir(f"/proc/{job.pid}/task")]
    job.signal(signal.SIGKILL)
    assert all(each == os.sched_getaffinity(0) for each in cores), cores


def test_log_of_no_updates():
    compile_net(CLASSIFIER, "--input=x=6x3")
    assert logged("--synthetic", "--iters=0") == []


def test_no_output_replaces_an_input():
    _, _, feeds = samples(6)
    compile_net(CLASSIFIER, "--input=x=6x3")
    os.symlink("plan", "link.pb")
    for flags in [*feeds, "--save=link.pb"], [*feeds, "--log=./label.npy"], ["--train-data=.", "--trace=x.npy"]:
        assert "would overwrite" in run("dpt-run", "plan", "--iters=1", *flags, status=2)
    assert len(logged("--iters=1", *feeds)) == 1


run_cases(globals())
