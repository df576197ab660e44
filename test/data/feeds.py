# RUN: %python %s %t %build
"""Feeds, synthetic inputs, and the order of samples."""

from pathlib import Path

import numpy as np
from datasets import declared, read, refusal, rng, run_cases, same, says

X, LABEL = declared("x", [2, 3]), declared("label", [], "INT32")


def feed(name, array):
    np.save(f"{name}.npy", array)
    return f"--feed={name}={name}.npy"


def test_every_number_type_and_layout():
    values = rng.integers(-100, 100, (5, 2, 3)) / 4
    dtypes = ["?", "i1", "u1", "<i2", ">u2", ">i4", "<u4", "<i8", ">u8", "<f2", ">f2", "<f4", ">f4", "<f8", ">f8"]
    arrays = [(abs(values) if "u" in dtype else values).astype(dtype) for dtype in dtypes]
    arrays += [np.asfortranarray(values)]
    program = "".join(declared(f"x{i}", [2, 3]) for i in range(len(arrays)))
    found = read(program, *(feed(f"x{i}", array) for i, array in enumerate(arrays)), rows=5)
    for batch, array in zip(found, arrays, strict=True):
        same(batch, array.astype("f4"))
    for version in (2, 0), (3, 0):
        with open("x.npy", "wb") as file:
            np.lib.format.write_array(file, values, version)
        same(read(X, "--feed=x=x.npy", rows=5)[0], values)


def test_no_label_is_changed():
    same(read(LABEL, feed("label", [[-1.0], [7.0]]), rows=2)[0], [-1, 7])
    for bad, shown in (2.5, "2.5"), (2**31, "2147483648"), (np.nan, "nan"):
        text = refusal(LABEL, feed("label", [1, bad]), rows=2)
        says(text, "label.npy: row 1: input 'label'", f"fits int32, found {shown}")
    same(read(LABEL, feed("label", [1, 2.5]))[0], [1])  # the bad row is never reached


def test_shapes():
    for shape in (6,), (1, 2, 3), (2, 3, 1):
        same(read(X, feed("x", np.arange(6).reshape(1, *shape)))[0], [[[0, 1, 2], [3, 4, 5]]])
    says(refusal(X, feed("x", np.zeros((1, 3, 2)))), "x.npy: input 'x'", "shape 2x3, found 3x2; transpose")
    says(refusal(X, feed("x", np.zeros((1, 7)))), "shape 2x3, found 7")


def test_bad_files():
    for array, words in (
        (np.zeros((0, 6)), "no rows"),
        (np.float32(1), "a scalar"),
        (np.zeros((1, 6), "c8"), "dtype '<c8'"),
        (np.array([None]), "dtype '|O'"),
        (np.zeros(1, "f4,f4"), "named fields"),
        (np.zeros((1,) * 9), "at most 8 dimensions"),
    ):
        says(refusal(X, feed("x", array)), "x.npy: error", words)
    flag = feed("x", np.zeros((2, 6)))
    whole = Path("x.npy").read_bytes()
    np.savez("x.npz", np.zeros(3))
    for data, words in (
        (whole[:-1], "cut short"),
        (whole[:20], "cut short"),
        (whole + whole, "more than one array"),
        (b"1,2,3", "expected a .npy"),
        (Path("x.npz").read_bytes(), ".npz"),
    ):
        Path("x.npy").write_bytes(data)
        says(refusal(X, flag), "x.npy: error", words)


def test_feeds_that_do_not_match_the_inputs():
    x, label = feed("x", np.zeros((4, 6))), feed("label", [1, 2, 3])
    says(refusal(X + LABEL, x, label), "label.npy has 3 samples, but x.npy has 4")
    says(refusal(X + LABEL, x), "input 'label' has no data; give --feed label=FILE.npy")
    says(refusal(X, label), "no input 'label'; it has 'x'")
    says(refusal(X, x, x, status=2), "twice")
    says(refusal(X, x, "--synthetic", status=2), "leave out --feed")
    says(refusal(X, "--train-data=db"), "the plan reads no database")


def test_rows_wrap_on_any_topology():
    flag = feed("label", np.arange(13))
    for streams, rows, readers in (1, 8, 0), (4, 2, 1), (8, 1, 5):
        (found,) = read(LABEL, flag, first=5, streams=streams, rows=rows, batches=200, readers=readers)
        same(found, (5 + np.arange(1600)) % 13)


def test_batches_of_many_pieces():
    values = rng.normal(size=(7, 20000)).astype("f4")
    (found,) = read(declared("x", [20000]), feed("x", values), rows=9, streams=2, batches=6, readers=3)
    assert np.array_equal(found, values[np.arange(108) % 7])


def test_shuffle():
    flags = feed("x", np.arange(600).reshape(100, 6)), feed("label", np.arange(100)), "--shuffle"
    x, order = read(X + LABEL, *flags, rows=8, batches=2500)
    same(x[:, 0, 0], 6 * order)
    epochs = order.reshape(200, 100)
    same(np.sort(epochs), np.tile(np.arange(100), (200, 1)))
    assert len({tuple(epoch) for epoch in epochs}) == 200
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.05
    assert abs(np.corrcoef(order, np.arange(20000) % 100)[0, 1]) < 0.05
    same(read(X + LABEL, *flags, first=160, streams=4, rows=2, batches=30)[1], order[160:400])
    assert not np.array_equal(read(X + LABEL, *flags, rows=100, seed=1)[1], epochs[0])


def test_synthetic():
    program = declared("x", [500]) + declared("label", [], more="source: -1 classes: 3")
    x, label = read(program, "--synthetic", rows=40, batches=2)
    assert abs(x.mean()) < 0.05 and abs(x.std() - 1) < 0.05 and set(label) == {0, 1, 2}
    same(x[:40], x[40:])
    same(read(program, "--synthetic", first=120, streams=4, rows=10)[0], x[:40])
    program = declared("ids", [50], "INT64", "source: -1 classes: 7") + declared("mask", [50], "INT64")
    ids, mask = read(program, "--synthetic", rows=4)
    assert set(ids.flat) == set(range(7)) and set(mask.flat) == {1}


run_cases(globals())
