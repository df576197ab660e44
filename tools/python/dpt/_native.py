"""dpt.h, for ctypes. The build and `make install` put links to the library and the compiler beside this file."""

import os
from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_void_p,
    py_object,
)

_HERE = os.path.dirname(os.path.abspath(__file__))
COMPILER = os.path.join(_HERE, "dpt-compile")
lib = CDLL(os.path.realpath(os.path.join(_HERE, "library")))


class Blob(Structure):
    _fields_ = [
        ("name", c_char_p),
        ("type", c_char_p),
        ("dims", POINTER(c_int64)),
        ("dim_count", c_size_t),
        ("size_bytes", c_size_t),
        ("kind", c_int),
    ]


class Scalars(Structure):
    _fields_ = [
        ("loss", c_double),
        ("learning_rate", c_double),
        ("count", c_size_t),
        ("names", POINTER(c_char_p)),
        ("values", POINTER(c_double)),
    ]


Callback = CFUNCTYPE(c_int, py_object, c_char_p)


def _declare(names: str, result: type, *arguments: type) -> None:
    for name in names.split():
        function = getattr(lib, "dpt_" + name)
        function.restype, function.argtypes = result, arguments


_declare("version last_error", c_char_p)
_declare("open", c_int, c_char_p, POINTER(c_char_p), POINTER(c_void_p))
_declare("close", c_int, c_void_p)
_declare("rank size iteration", c_int64, c_void_p)
_declare("blob_at", POINTER(Blob), c_void_p, c_size_t)
_declare("feed read write read_gradient", c_int, c_void_p, c_char_p, c_void_p, c_size_t)
_declare("step", c_int, c_void_p, POINTER(POINTER(Scalars)))
_declare("test", c_int, c_void_p, c_size_t, POINTER(POINTER(Scalars)))
_declare("save snapshot restore", c_int, c_void_p, c_char_p)
_declare("set_callback", c_int, c_void_p, c_int, Callback, py_object)
