"""The jobs whose plans, checkpoints and results are kept. Between them they hold every op of plan format 1.

As a program, with a release's programs on PATH and test/support on PYTHONPATH, it writes their files to the folder that
it is given. Files that a release wrote are never written again.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import netdefs
import numpy as np
from caffe_nets import inputs, layer, product
from datasets import run

UPDATES, CHECKPOINT_AT = 4, 2
SHAPES = "--input data=4x2x4x4 --input label=4"

LAYERS = """
weights w=4x2x3x3 b=4 up_w=4x2x2x2 up_b=2 slope=2 scale=4 bias=4 fc_w=3x8 fc_b=3
init mean = ConstantFill() shape=[4]
init var = ConstantFill() shape=[4] value=1.0
c = Conv(data, w, b) kernel=3 pad=1
n = SpatialBN(c, scale, bias, mean, var) is_test=1
n = Sum(n, c)
n = Relu(n)
n, scales = LRN(n) size=3 alpha=0.5 beta=0.75
n = MaxPool(n) kernel=2 stride=2
n = ConvTranspose(n, up_w, up_b) kernel=2 stride=2
n = PRelu(n, slope)
n = NCHW2NHWC(n)
n = AveragePool(n) kernel=2 stride=2 order="NHWC"
n = Dropout(n) ratio=0.25
scores = FC(n, fc_w, fc_b)
prob = Softmax(scores)
"""

ARITHMETIC = """
init w = XavierFill() shape=[6,32]
init v = MSRAFill() shape=[1,6]
init u = UniformFill() shape=[6] min=1.0 max=2.0
init half = GivenTensorFill() shape=[1] values=[0.5]
init counts = UniformIntFill() shape=[4,6] min=1 max=3
flat = Flatten(data)
h = FC(flat, w)
a = LeakyRelu(h)
b = Elu(h) alpha=0.5
c = Sigmoid(h)
d = Tanh(h)
rows = Cast(counts) to="float"
rows = StopGradient(rows)
a = Add(a, v)
a = Mul(a, rows)
b = Sub(b, u)
c = Div(c, u)
c = Pow(c) exponent=1.5
d = Negative(d)
d = Scale(d) scale=0.5 shift=0.1
e = Max(a, b, c)
f = WeightedSum(e, half, d, half)
g = Copy(f)
g, old = Reshape(g) shape=[0,2,3]
left, right = Split(g)
joined, sizes = Concat(right, left) axis=2
g = ResizeLike(joined, f)
p = Softmax(g)
entropy = LabelCrossEntropy(p, label)
l1 = AveragedLoss(entropy)
squares = Sqr(c)
l2 = SumElements(squares) average=1
l3 = LpNorm(d) p=1 average=1
l4 = SumSqrElements(w) average=1
targets = StopGradient(p)
logistic = SigmoidCrossEntropyWithLogits(b, targets)
distance = SquaredL2Distance(c, d)
each = Sum(logistic, distance)
l5 = AveragedLoss(each)
loss = Sum(l1, l2, l3, l4, l5)
"""

OWN_UPDATES = """
weights w=3x32 b=3 v=3x3 c=3
init w_m = ConstantFill() shape=[3,32]
init b_m = ConstantFill() shape=[3]
init b_v = ConstantFill() shape=[3]
init v_h = ConstantFill() shape=[3,3]
init c_s = ConstantFill() shape=[3]
init c_m = ConstantFill() shape=[3]
init one = ConstantFill() shape=[1] value=1.0
init count = ConstantFill() shape=[1] value=0 dtype=10
init mutex = CreateMutex()
h = FC(data, w, b)
y = FC(h, v, c)
p, loss = SoftmaxWithLoss(y, label)
loss_grad = ConstantFill(loss) value=1.0
y_grad = SoftmaxWithLossGradient(y, label, p, loss_grad)
v_grad, c_grad, h_grad = FCGradient(h, v, y_grad)
w_grad, b_grad = FCGradient(data, w, h_grad)
count = AtomicIter(mutex, count)
lr = LearningRate(count) base_lr=-0.05 policy="step" gamma=0.5 stepsize=2
trust = Lars(w, w_grad, one, one, one)
rate = Mul(trust, lr)
rate = Negative(rate)
w_grad, w_m, w = MomentumSGDUpdate(w_grad, w_m, rate, w) momentum=0.9
b, b_m, b_v = Adam(b, b_m, b_v, b_grad, lr, count)
v, v_h = Adagrad(v, v_h, v_grad, lr)
c_grad, c_s, c_m = RmsProp(c_grad, c_s, c_m, one)
c = WeightedSum(c, one, c_grad, lr)
"""

# The backward pass works out a BatchNorm's output again only where that saves 128 MB.
LARGE = """
weights w=32x2x1x1 scale=32 bias=32 v=3x32x1x1
init mean = ConstantFill() shape=[32]
init var = ConstantFill() shape=[32] value=1.0
n = Conv(data, w) kernel=1 pad=250
n = SpatialBN(n, scale, bias, mean, var) is_test=1
n = Conv(n, v) kernel=1 stride=251
scores = AveragePool(n) global_pooling=1
prob = Softmax(scores)
"""

LINEAR = "weights w=3x32 b=3\nscores = FC(data, w, b)\nprob = Softmax(scores)"

CAFFE_START = inputs(data=(4, 2, 4, 4), label=(4,)) + product("scores", "data", 3)
CAFFE_LINEAR = CAFFE_START + layer("loss", "SoftmaxWithLoss", "scores label")
CAFFE_LOSSES = (
    CAFFE_START
    + layer("normed", "BatchNorm", "scores", "batch_norm_param { use_global_stats: true eps: 1 }")
    + product("other", "data", 3)
    + layer("soft", "SoftmaxWithLoss", "normed label", "loss_param { ignore_label: 2 }")
    + layer("hinge", "HingeLoss", "scores label", "hinge_loss_param { norm: L2 }")
    + layer("pairs", "ContrastiveLoss", "scores other label")
    + layer("hits", "Accuracy", "scores label", "accuracy_param { ignore_label: 2 }")
)


def caffe2(net, flags=""):
    return lambda: [netdefs.write("net", net), *SHAPES.split(), *flags.split()]


def caffe(net, settings, flags=""):
    def write():
        Path("net.prototxt").write_text(net)
        Path("solver.prototxt").write_text(f'net: "net.prototxt" base_lr: 0.05 lr_policy: "fixed" {settings}')
        return ["solver.prototxt", *flags.split()]

    return write


# Each writes its net, and gives the arguments of dpt-compile.
PLANS = {
    "layers": caffe2(LAYERS, "--devices 2 --sync-bn"),
    "arithmetic": caffe2(ARITHMETIC, "--shards 2 -O0"),
    "caffe-losses": caffe(CAFFE_LOSSES, "momentum: 0.9 clip_gradients: 1"),
    "recompute": caffe2(LARGE),
    "shard-optimizer": caffe2(LINEAR, "--shards 2 --shard-optimizer --optimizer adam"),
    "accumulate": caffe2(LAYERS, "--accumulate 2"),
    "bf16": caffe2(LINEAR, "--dtype bf16"),
}
# These keep a checkpoint too. Only a GPU, or its double, runs float16.
OPTIMIZERS = {
    "plain": caffe2(LINEAR, "--momentum 0"),
    **{rule: caffe2(LINEAR, f"--optimizer {rule}") for rule in ("sgd", "nesterov", "adam", "adagrad", "rmsprop")},
    "caffe-adadelta": caffe(CAFFE_LINEAR, 'type: "AdaDelta" momentum: 0.9 delta: 1e-4'),
    "caffe-adam": caffe(CAFFE_LINEAR, 'type: "Adam" momentum: 0.9'),
    "caffe-rmsprop": caffe(CAFFE_LINEAR, 'type: "RMSProp" rms_decay: 0.9'),
    "own-updates": caffe2(OWN_UPDATES, "-O0"),
    "float16": caffe2(LINEAR, "--dtype float16"),
}
JOBS = PLANS | OPTIMIZERS


def train(plan, *flags, updates=UPDATES):
    """Leaves `log` and `weights.safetensors`."""
    Path("log").unlink(missing_ok=True)
    np.save("data.npy", np.sin(np.arange(12 * 32) ** 2).astype(np.float32).reshape(12, 2, 4, 4))
    np.save("label.npy", np.arange(12, dtype=np.int32) % 3)
    feeds = "--feed data=data.npy --feed label=label.npy --log log --save weights.safetensors --interface lo"
    run("dpt-run", plan, *feeds.split(), "--iters", updates, *flags)


def keep(name, folder):
    run("dpt-compile", *JOBS[name](), "-o", folder / f"{name}.plan")
    backend = ["--backend", "cuda" if name == "float16" else "cpu"]
    if name in OPTIMIZERS:
        train(folder / f"{name}.plan", *backend, "--checkpoint-dir", "kept", updates=CHECKPOINT_AT)
        shutil.copy(max(Path("kept").glob("*.checkpoint")), folder / f"{name}.checkpoint")
    train(folder / f"{name}.plan", *backend)
    shutil.copy("log", folder / f"{name}.jsonl")
    shutil.copy("weights.safetensors", folder / f"{name}.safetensors")


if __name__ == "__main__":
    destination = Path(sys.argv[1]).absolute()
    for job in JOBS:
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            keep(job, destination)
