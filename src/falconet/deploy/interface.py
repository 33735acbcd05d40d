"""The library's numbers and structures, from which both its code and its header are written."""

import ctypes
from enum import IntEnum

# The longest side of a photo, and the longest that the header's workspace size is good for.
LONGEST_SIDE = 32768
USUAL_SIDE = 4096
MOST_THREADS = 64


class Error(IntEnum):
    ARGUMENT = -1
    IMAGE = -2
    TOO_SMALL = -3
    CPU = -4
    WEIGHTS_DAMAGED = -5
    WEIGHTS_MISMATCH = -6
    NOT_LOADED = -7
    THREADS = -8


ERROR_TEXTS = {
    Error.ARGUMENT: "an argument is null or out of range",
    Error.IMAGE: "the image's size, strides, planes or format are not valid",
    Error.TOO_SMALL: "the memory or the workspace is too small",
    Error.CPU: "this CPU lacks instructions that the library was built for",
    Error.WEIGHTS_DAMAGED: "the weights file is damaged, cut short, or not a weights file",
    Error.WEIGHTS_MISMATCH: "the weights file was exported for other code",
    Error.NOT_LOADED: "the memory does not hold this model, or has moved since it was loaded",
    Error.THREADS: "the threads could not be started",
}


class Format(IntEnum):
    RGB = 0
    BGR = 1
    RGBA = 2
    BGRA = 3
    GREY = 4
    NV12 = 5
    NV21 = 6
    I420 = 7


class Image(ctypes.Structure):
    _fields_ = (
        ("pixels", ctypes.c_void_p),
        ("width", ctypes.c_int32),
        ("height", ctypes.c_int32),
        ("stride", ctypes.c_int32),
        ("format", ctypes.c_int32),
        ("chroma", ctypes.c_void_p),
        ("chroma_v", ctypes.c_void_p),
        ("chroma_stride", ctypes.c_int32),
        ("colours", ctypes.c_int32),
    )


class Options(ctypes.Structure):
    _fields_ = (("min_confidence", ctypes.c_float), ("top", ctypes.c_int32))


class Answer(ctypes.Structure):
    _fields_ = (
        ("class_id", ctypes.c_int32),
        ("confidence", ctypes.c_float),
        ("xyxy", ctypes.c_float * 4),
    )
