# RUN: %python %s %t %build
"""The three kinds of store, the records in them, and what can be wrong with either."""

import os
import subprocess
from pathlib import Path

import numpy as np
from datasets import (
    datum,
    declared,
    field,
    leveldb,
    lmdb,
    minidb,
    pixels,
    protos,
    read,
    reader,
    refusal,
    rng,
    run_cases,
    same,
    says,
    source,
    tensor,
)

STORES = minidb, lmdb, leveldb
IMAGES = pixels(300, 1, 6, 7)
RECORDS = [protos(image, np.int32(i)) for i, image in enumerate(IMAGES)]


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path("store").rglob("*")}


def test_each_store_is_shared_and_left_untouched():
    os.mkdir("store")
    os.mkdir("tmp")
    for make in STORES:
        make(f"store/{make.__name__}", RECORDS)
    before = contents()
    for make in STORES:
        program = source(f"store/{make.__name__}", more=f'db_type: "{make.__name__}"')
        command = reader(program, rows=7, streams=2, batches=25)
        shards = [subprocess.Popen(command, env=os.environ | {"TMPDIR": "tmp"}) for _ in range(3)]
        assert [shard.wait() for shard in shards] == [0, 0, 0]
        same(np.load("out0.npy"), IMAGES[np.arange(350) % 300])
        same(np.load("out1.npy"), np.arange(350) % 300)
    assert contents() == before and not os.listdir("tmp")
    same(read(source("store/lmdb/data.mdb"))[0], IMAGES[:1])


def test_records_that_span_pages_and_a_tree_of_three_levels():
    arrays = pixels(5, 40000)
    for make in STORES:
        make(make.__name__, [protos(array) for array in arrays])
        same(read(source(make.__name__, fields=1), rows=5)[0], arrays)
    lmdb("deep", [datum(pixels(1, 1, 1), i) + field(9, bytes(1300)) for i in range(1500)])
    same(read(source("deep"), rows=1500)[1], range(1500))


def test_each_type_of_tensor():
    values = rng.integers(-300, 300, (2, 400))
    arrays = [values.astype(dtype) for dtype in ["f4", "f8", "f2", "i2", "i4", "i8", "u1", "?"]]
    minidb("db", [protos(*arrays) + field(1, tensor(arrays[6], data_type=6))])
    found = read(source("db", fields=9))
    assert [array.dtype.str[1:] for array in found] == ["f4", "f8", "f4", "i4", "i4", "i8", "u1", "u1", "u1"]
    for batch, array in zip(found, arrays + [arrays[6]], strict=True):
        assert np.array_equal(batch[0], array)


def test_fields_take_the_type_of_the_input_and_a_feed_wins():
    minidb("db", RECORDS)
    program = source("db", fields=0) + declared("x", [42], more="") + declared("y", [1], more="field: 1")
    x, y = read(program, rows=3)
    same(x, IMAGES[:3].reshape(3, 42))
    same(y, [[0], [1], [2]])
    np.save("y.npy", -np.arange(300))
    x, y = read(program, "--feed=y=y.npy", "--shuffle", rows=20)
    same(x, IMAGES[-y[:, 0].astype(int)].reshape(20, 42))
    np.save("y.npy", np.arange(5))
    says(refusal(program, "--feed=y=y.npy"), "db has 300 samples, but y.npy has 5")


def test_paths():
    lmdb("other", RECORDS[5:])
    inputs = declared("y", [], more="field: 1")
    program = source("gone", more='db_type: "minidb" missing: "gone was absent"', fields=0) + inputs
    says(refusal(program), "gone was absent")
    same(read(program, "--train-data=other")[0], [5])
    says(refusal(source("gone", fields=0) + inputs), "gone: error: no such database", "--train-data")
    minidb("short", RECORDS[:9])
    two = source("other", fields=0) + source("short", fields=0) + inputs + declared("z", [42], more="source: 1")
    says(refusal(two), "short has 9 samples, but other has 295")
    says(refusal(two, "--train-data=other"), "cannot replace both")


def test_a_bad_record_is_named_by_its_key():
    for make in STORES:
        make(make.__name__, RECORDS[:4] + [RECORDS[4][:-9], b"junk"])
        says(refusal(source(make.__name__), rows=6, readers=3), f"{make.__name__}: record 'key00004'", "damaged")
    same(read(source("lmdb"), rows=2, batches=2)[1], range(4))
    floats = field(1, 42) + field(2, 1)
    for record, words in (
        (protos(pixels(1, 7, 6), np.int32(0)), "input 'in0': error: expected samples of shape 1x6x7, found 1x7x6"),
        (protos(IMAGES[0]), "at least 2 tensors"),
        (protos(IMAGES[0], np.float32(0.5)), "found 0.5"),
        (protos(b"text", np.int32(0)), "found a string"),
        (field(1, floats + field(3, bytes(164))), "fewer values"),
        (field(1, floats + field(3, bytes(172))), "more values"),
        (field(1, field(1, 2**39)), "does not fill"),
        (protos(*[np.int32(0)] * 17), "at most 16 tensors"),
        (datum(IMAGES[0], 1)[:-4], "damaged"),
    ):
        minidb("db", [RECORDS[0], record])
        says(refusal(source("db"), rows=2), "db: record 'key00001'", words)


def test_wrong_or_empty_stores():
    for make in STORES:
        make(make.__name__, [])
        says(refusal(source(make.__name__)), make.__name__, "is empty" if make is minidb else "no records")
    lmdb("db", RECORDS)
    says(refusal(source("db", more='db_type: "leveldb"')), "type leveldb, found lmdb", "--db-type lmdb")
    os.truncate("db/data.mdb", 0)
    says(refusal(source("db")), "db/data.mdb: error: the file is empty")
    os.mkdir("photos")
    says(refusal(source("photos")), "photos: error: expected a database, found a folder")
    Path("notes").write_text("not a database")
    says(refusal(source("notes")), "notes: error: expected an LMDB, a LevelDB or a minidb")


def test_stores_that_are_cut_or_damaged():
    for make in STORES:
        make(make.__name__, RECORDS)
    (table,) = Path("leveldb").glob("*.ldb")
    whole = Path("lmdb/data.mdb").read_bytes()
    (log,) = Path("leveldb").glob("*.log")
    for path in Path("minidb"), Path("lmdb/data.mdb"), table, log:
        os.truncate(path, path.stat().st_size - 10)
        says(refusal(source(path.parts[0])), path.parts[0], "read the LevelDB" if path == table else "cut short")
    page = os.sysconf("SC_PAGE_SIZE")
    for at in range(2 * page, len(whole), page):
        for junk in bytes(page), whole[at : at + 16] + pixels(page - 16).tobytes():
            Path("lmdb/data.mdb").write_bytes(whole[:at] + junk + whole[at + page :])
            says(refusal(source("lmdb")), "lmdb: error", "damaged")


def test_an_lmdb_may_lack_its_free_pages():
    lmdb("db", RECORDS)
    whole, page = bytearray(Path("db/data.mdb").read_bytes()), os.sysconf("SC_PAGE_SIZE")
    last_page = page + 136
    whole[last_page : last_page + 8] = (len(whole) // page + 9).to_bytes(8, "little")
    Path("db/data.mdb").write_bytes(whole)
    same(read(source("db"), rows=300)[0], IMAGES)
    Path("db/data.mdb").write_bytes(whole[:-page])
    says(refusal(source("db")), "cut short")


run_cases(globals())
