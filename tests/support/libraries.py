"""Small exports that tests share, and a caller that puts guards round all that it lends them."""

import ctypes
import mmap
import re
import shutil
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support.detectors import single_shot, two_stage
from support.int8_graphs import quantized_at_random

import falconet
from falconet.deploy import calling, interface
from falconet.deploy.platforms import find_platform
from falconet.graph import RELU, Builder, Letterbox, ModelSpec, Preprocessing

AWKWARD = ('a"b\\c</script>é', "??/ */ %s $x {{y}}", "tab\t\x7f\n\U0001f426", "\0", "")
GUARD, POISON = 128, 0xA5
HOST = find_platform("host")
_FOLDER = tempfile.TemporaryDirectory(prefix="falconet-tests-")
_libc = ctypes.CDLL(None)


def need(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def in_int8(spec):
    random = np.random.default_rng(0)
    batch = random.standard_normal((1, *spec.graph.input_shape), np.float32)
    return replace(spec, graph=quantized_at_random(spec.graph, batch, random, share=1))


def classifier():
    net = Builder((3, 48, 48), seed=1)
    x = net.conv(net.input, 16, 3, stride=2, padding=1, activation=RELU)
    x = net.conv(x, 16, 3, stride=2, padding=1, groups=16, activation=RELU)
    steps = Preprocessing((120, 115, 105), (60, 58, 62), resize=54, interpolation="bicubic")
    return ModelSpec("classifier", net.build(net.linear(x, 7)), steps, labels=(*AWKWARD, "f", "g"))


def mirror(resize=None, interpolation="bilinear"):
    """Its output is the resized photo, level for level."""
    net = Builder((3, 10, 13))
    steps = Preprocessing((0,) * 3, (1,) * 3, resize, interpolation)
    return ModelSpec("mirror", net.build(net.flatten(net.input)), steps)


SPECS = {
    "classifier": cache(lambda: in_int8(classifier())),
    "single_shot": cache(lambda: replace(in_int8(single_shot()), labels=AWKWARD[:3])),
    "two_stage": cache(lambda: in_int8(two_stage())),
    "float_two_stage": cache(two_stage),
    "mirror": cache(mirror),
    "cropping_mirror": cache(lambda: mirror(16, "bicubic")),
    "padding_mirror": cache(lambda: mirror(Letterbox(True, (114,) * 3), "linear")),
}


@cache
def exported(kind, target="host", **options):
    folder = tempfile.mkdtemp(dir=_FOLDER.name)
    return falconet.export(SPECS[kind](), folder, target=target, **options)


@cache
def in_python(kind):
    return falconet.load(SPECS[kind](), threads=1)


def at_page_end(data):
    """A copy after which the next byte cannot be read."""
    size = -(-len(data) // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert _libc.mprotect(ctypes.c_void_p(pages.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = pages[size - len(data) : size]
    copy[:] = np.frombuffer(data, np.uint8)
    return copy


def padded(rows, spare):
    """Rows of bytes with room between them but none after the last, and their stride."""
    rows = rows.reshape(len(rows), -1)
    wide = np.pad(rows, ((0, 0), (0, spare)), constant_values=POISON)
    return at_page_end(wide.tobytes()[: wide.size - spare]), wide.shape[1]


def image_of(pixels, format=interface.Format.RGB, spare=0):
    memory, stride = padded(pixels, spare)
    image = interface.Image(memory.ctypes.data, pixels.shape[1], len(pixels), stride, format)
    image.planes = [memory]
    return image


class Guarded:
    """Memory at an odd address, with guard bytes on both sides."""

    def __init__(self, size):
        self._whole = np.full(size + 2 * GUARD + 1, POISON, np.uint8)
        self.bytes = self._whole[GUARD + 1 : -GUARD]
        self.address, self.size = self.bytes.ctypes.data, size

    def check(self):
        assert (self._whole[: GUARD + 1] == POISON).all()
        assert (self._whole[-GUARD:] == POISON).all()


class Loaded:
    """The shared library of an export for this machine, and a model in it."""

    def __init__(self, export, name="model", cpu=0):
        self.export, self.folder = export, Path(export.output)
        self.call = calling.bind(self.folder / HOST.shared_library(name), name)
        header = (self.folder / f"{name}.h").read_text()
        self.macros = {
            key: int(x) for key, x in re.findall(r"#define [A-Z]+_(\w+) (\d+)\n", header)
        }
        self.model = Guarded(self.macros["MEMORY_SIZE"])
        weights = self.folder / f"{name}.weights"
        assert self.load(weights.read_bytes() if weights.exists() else None, cpu) == 0

    def load(self, weights, cpu=0):
        copy = at_page_end(weights) if weights else None
        address = weights if copy is None else copy.ctypes.data
        size = len(weights or b"")
        return self.call["load"](self.model.address, self.model.size, address, size, cpu)

    def predict(self, image, options=None, capacity=None):
        """The answers as a structured array. The workspace stays in `self.workspace`."""
        workspace = Guarded(self.call["workspace_size"](image.width, image.height))
        capacity = capacity or self.macros["MAX_ANSWERS"]
        answers = Guarded(capacity * ctypes.sizeof(interface.Answer))
        count = self.call["predict"](
            *(self.model.address, ctypes.byref(image)),
            options and ctypes.byref(interface.Options(*options)),
            *(workspace.address, workspace.size, answers.address, capacity),
        )
        assert count >= 0, self.call["error_text"](count)
        for memory in (self.model, workspace, answers):
            memory.check()
        self.workspace = workspace
        return answers.bytes.view(np.dtype(interface.Answer))[:count]

    def output(self, size):
        address = self.call["output"](self.model.address, self.workspace.address, 0)
        return np.frombuffer(ctypes.string_at(address, 4 * size), np.float32)

    def label(self, class_id):
        size = ctypes.c_size_t()
        address = self.call["label"](self.model.address, class_id, ctypes.byref(size))
        return address and ctypes.string_at(address, size.value).decode()


def assert_same(rows, result):
    np.testing.assert_array_equal(rows["class_id"], result.class_id)
    np.testing.assert_array_equal(rows["confidence"], result.confidence)
    if hasattr(result, "xyxy"):
        np.testing.assert_array_equal(rows["xyxy"], result.xyxy)
