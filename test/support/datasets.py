"""Makes records, databases and image files with no help from dpt, and reads them back through its loader."""

import ctypes
import ctypes.util
import os
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np

rng = np.random.default_rng(1)


def run_cases(scope):
    """Runs each test_* function of a script in a fresh folder under its first argument."""
    for name, case in list(scope.items()):
        if name.startswith("test_"):
            folder = Path(sys.argv[1], name).absolute()
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            os.chdir(folder)
            case()


def run(*command, status=0, **options):
    """Gives stdout and then stderr."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, f"{command}: exit {done.returncode}\n{done.stderr}"
    return done.stdout + done.stderr


def says(text, *parts):
    assert all(part in text for part in parts), f"expected {parts} in: {text}"


def same(found, expected, within=0):
    assert np.shape(found) == np.shape(expected), f"{np.shape(found)} for {np.shape(expected)}"
    np.testing.assert_allclose(found, expected, rtol=0, atol=within)


def pixels(*shape):
    return rng.integers(0, 256, shape, np.uint8)


def varint(value):
    value, out = int(value) % 2**64, b""
    while value > 127:
        value, out = value >> 7, out + bytes([value & 127 | 128])
    return out + bytes([value])


def field(number, value):
    if isinstance(value, bytes):
        return varint(number << 3 | 2) + varint(len(value)) + value
    return varint(number << 3) + varint(value)


def tensor(value, data_type=None):
    """A TensorProto of an array, or of a string."""
    if isinstance(value, bytes):
        return field(2, 4) + field(6, value)
    array = np.asarray(value)
    kinds = {"float32": 1, "int32": 2, "uint8": 3, "bool": 5, "int16": 9, "int64": 10, "float16": 12, "float64": 13}
    data_type = data_type or kinds[array.dtype.name]
    head = b"".join(field(1, dim) for dim in array.shape) + field(2, data_type)
    if data_type in (1, 3, 13):
        return head + field({1: 3, 3: 5, 13: 9}[data_type], array.tobytes())
    numbers = array.view(np.uint16) if data_type == 12 else array
    return head + field(10 if data_type == 10 else 4, b"".join(map(varint, numbers.flat)))


def protos(*values):
    return b"".join(field(1, tensor(value)) for value in values)


def datum(image, label):
    if isinstance(image, bytes):
        return field(4, image) + field(5, label) + field(7, 1)
    head = b"".join(field(i + 1, dim) for i, dim in enumerate(image.shape))
    if image.dtype == np.uint8:
        return head + field(4, image.tobytes()) + field(5, label)
    return head + field(5, label) + b"".join(b"\x35" + struct.pack("<f", value) for value in image.flat)


def keyed(records):
    return [(b"key%05d" % i, record) for i, record in enumerate(records)]


def minidb(path, records):
    Path(path).write_bytes(b"".join(struct.pack("<ii", len(k), len(v)) + k + v for k, v in keyed(records)))


def lmdb(path, records):
    class Value(ctypes.Structure):
        _fields_ = [("size", ctypes.c_size_t), ("data", ctypes.c_char_p)]

    lib, ref = ctypes.CDLL("liblmdb.so"), ctypes.byref
    env, txn, dbi = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_uint()
    os.mkdir(path)
    lib.mdb_env_create(ref(env))
    lib.mdb_env_set_mapsize(env, ctypes.c_size_t(1 << 36))
    assert lib.mdb_env_open(env, path.encode(), 0x210000, 0o644) == 0  # no lock, no sync
    lib.mdb_txn_begin(env, None, 0, ref(txn))
    lib.mdb_dbi_open(txn, None, 0, ref(dbi))
    for key, value in keyed(records):
        assert lib.mdb_put(txn, dbi, ref(Value(len(key), key)), ref(Value(len(value), value)), 0) == 0
    assert lib.mdb_txn_commit(txn) == 0
    lib.mdb_env_close(env)


def leveldb(path, records):
    """All but the last record are in a table, and that one is in the log."""
    lib, size, error = ctypes.CDLL("libleveldb.so"), ctypes.c_size_t, ctypes.c_char_p()

    def make(name, *arguments):
        getattr(lib, name).restype = ctypes.c_void_p
        return ctypes.c_void_p(getattr(lib, name)(*arguments))

    options, writing = make("leveldb_options_create"), make("leveldb_writeoptions_create")
    lib.leveldb_options_set_create_if_missing(options, 1)
    db = make("leveldb_open", options, path.encode(), ctypes.byref(error))
    for i, (key, value) in enumerate(keyed(records)):
        if i == len(records) - 1:
            lib.leveldb_compact_range(db, None, size(0), None, size(0))
        lib.leveldb_put(db, writing, key, size(len(key)), value, size(len(value)), ctypes.byref(error))
    assert not error.value, error.value
    lib.leveldb_close(db)


def png(image, palette=None):
    """IMAGE is height x width, with no more axes or with grey-alpha, RGB or RGBA; 8 or 16 bits."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    colour = 3 if palette is not None else 0 if image.ndim == 2 else {2: 4, 3: 2, 4: 6}[image.shape[2]]
    head = struct.pack(">IIBBBBB", image.shape[1], image.shape[0], 8 * image.itemsize, colour, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(row.dtype.newbyteorder(">")).tobytes() for row in image)
    chunks = [(b"IHDR", head)] + ([] if palette is None else [(b"PLTE", palette.tobytes())])
    chunks += [(b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*each) for each in chunks)


def jpeg(image):
    """IMAGE is height x width, with no more axes or with RGB or CMYK."""
    lib = ctypes.CDLL("libturbojpeg.so")
    lib.tjInitCompress.restype = ctypes.c_void_p
    encoder, out, size = ctypes.c_void_p(lib.tjInitCompress()), ctypes.c_void_p(), ctypes.c_ulong()
    layout, sampling = (6, 3) if image.ndim == 2 else ({3: 0, 4: 11}[image.shape[2]], 0)
    arguments = image.tobytes(), image.shape[1], 0, image.shape[0], layout, ctypes.byref(out), ctypes.byref(size)
    assert lib.tjCompress2(encoder, *arguments, sampling, 100, 0) == 0
    return ctypes.string_at(out, size.value)


def bmp(image, palette=None):
    """IMAGE is height x width, with RGB or RGBA, or with no more axes and a PALETTE."""
    height, width = image.shape[:2]
    table = b"" if palette is None else np.pad(palette[:, ::-1], ((0, 0), (0, 1))).tobytes()
    stored = image if table else np.dstack([image[..., 2::-1], image[..., 3:]])
    rows = b"".join(row.tobytes() + bytes(-row.size % 4) for row in stored[::-1])
    start, bits = 54 + len(table), 8 * image[0, 0].size
    head = struct.pack("<IIIIiiHH24x", start + len(rows), 0, start, 40, width, height, 1, bits)
    return b"BM" + head + table + rows


def pnm(image):
    """IMAGE is height x width, with no more axes or with RGB; 8 or 16 bits."""
    head = f"P{3 + image.ndim}\n{image.shape[1]} {image.shape[0]}\n{256**image.itemsize - 1}\n"
    return head.encode() + image.astype(image.dtype.newbyteorder(">")).tobytes()


def tiff(image, deflate=False, changes=None):
    """IMAGE is height x width, with no more axes or with RGB. CHANGES replace tags."""
    strip = zlib.compress(image.tobytes()) if deflate else image.tobytes()
    tags = {256: image.shape[1], 257: image.shape[0], 258: 8 * image.itemsize, 259: 8 if deflate else 1}
    tags |= {
        262: image.ndim - 1,
        273: 134,
        284: 1,
        277: image[0, 0].size,
        279: len(strip),
        339: 3 if image.dtype == "f4" else 1,
    }
    tags = dict(sorted((tags | (changes or {})).items()))
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + strip


def webp(image):
    """IMAGE is height x width x RGB. Nothing is lost."""
    encode, out = ctypes.CDLL(ctypes.util.find_library("webp")).WebPEncodeLosslessRGB, ctypes.c_void_p()
    size = encode(image.tobytes(), image.shape[1], image.shape[0], 3 * image.shape[1], ctypes.byref(out))
    return ctypes.string_at(out, size)


def source(path, kind="TENSORS", transform="", more="", fields=2):
    """A program with one source, whose inputs take their shapes from its first record."""
    inputs = "".join(f'inputs {{ name: "in{i}" field: {i} }}' for i in range(fields))
    return f'sources {{ kind: {kind} path: "{path}" transform {{ {transform} }} {more} }} {inputs}'


def declared(name, dims, dtype="FLOAT", more="source: -1"):
    return f'inputs {{ name: "{name}" type: TYPE_{dtype} sample {{ dims: {list(dims)} }} {more} }}'


def reader(program, *flags, **numbers):
    """The command that reads PROGRAM's inputs. The script's second argument is the build folder."""
    Path("program.txt").write_text(program)
    flags += tuple(f"--{name}={value}" for name, value in numbers.items())
    return [f"{sys.argv[2]}/test/data/support/read_batches", "program.txt", "out", *flags]


def read(program, *flags, **numbers):
    run(*reader(program, *flags, **numbers))
    return [np.load(f"out{i}.npy") for i in range(program.count("inputs {"))]


def refusal(program, *flags, status=1, **numbers):
    return run(*reader(program, *flags, **numbers), status=status)
