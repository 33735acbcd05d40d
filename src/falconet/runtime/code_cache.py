"""Compiled programs on disk, keyed by the graph, the options and the compiler's own source."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import msgspec
import numpy as np

from falconet.compiler.options import Options
from falconet.compiler.program import Manifest, Program, allocate
from falconet.graph.graph import Graph, is_by_columns
from falconet.storage import atomic_write, cache_directory

# Past this, the programs that were used longest ago are removed.
CACHE_BYTES = 4 * 10**9
_DIGEST_BYTES = 32
_LENGTH_BYTES = 8


def cached_program(graph: Graph, options: Options) -> Program:
    """The cache only saves time: if it is damaged, full or read-only, the graph is compiled."""
    key = _key(graph, options)
    path = cache_directory() / "code" / key.hex()
    with suppress(OSError):
        if (program := _read(path, key)) is not None:
            with suppress(OSError):
                os.utime(path)
            return program
    program = compiled_program(graph, options)
    with suppress(OSError):
        _write(path, key, program)
        _trim(path.parent)
    return program


def compiled_program(graph: Graph, options: Options) -> Program:
    # A process that finds its program in the cache never pays to import the kernels.
    from falconet.compiler.pipeline import compile_graph

    return compile_graph(graph, options)


@cache
def _compiler_digest() -> bytes:
    package = Path(__file__).parent.parent
    digest = hashlib.sha256(f"{llvmlite.__version__} {os.uname().sysname}".encode())
    for source in sorted(
        path for part in ("graph", "compiler") for path in (package / part).rglob("*.py")
    ):
        digest.update(source.read_bytes())
    return digest.digest()


def _key(graph: Graph, options: Options) -> bytes:
    digest = hashlib.sha256(_compiler_digest() + repr((options, graph.outputs)).encode())
    for node in graph.nodes:
        arrays = dict(node.weights)
        if node.quantization is not None:
            arrays |= {"steps": node.quantization.scale, "zero": node.quantization.zero_point}
        # A float matrix lies in memory by columns, so this order needs no copy.
        arrays = {role: x.T if is_by_columns(x.dtype, x.shape) else x for role, x in arrays.items()}
        layouts = [(role, values.dtype.str, values.shape) for role, values in arrays.items()]
        digest.update(repr((node.name, node.op, node.inputs, layouts)).encode())
        for values in arrays.values():
            digest.update(np.ascontiguousarray(values).data)
    return digest.digest()


def _checksum(key: bytes, header: bytes, constants: memoryview) -> bytes:
    digest = hashlib.sha256(key + len(header).to_bytes(_LENGTH_BYTES) + header)
    digest.update(constants)
    return digest.digest()


def _read(path: Path, key: bytes) -> Program | None:
    with path.open("rb") as file:
        checksum, length = file.read(_DIGEST_BYTES), int.from_bytes(file.read(_LENGTH_BYTES))
        remaining = os.fstat(file.fileno()).st_size - file.tell() - length
        if remaining <= 0:
            return None
        header, constants = file.read(length), allocate(remaining)
        file.readinto(constants.data)
    if checksum != _checksum(key, header, constants.data):
        return None
    return Program(msgspec.msgpack.decode(header, type=Manifest), constants)


def _write(path: Path, key: bytes, program: Program) -> None:
    header, constants = msgspec.msgpack.encode(program.manifest), program.constants.data
    with atomic_write(path) as draft, draft.open("wb") as file:
        file.write(_checksum(key, header, constants) + len(header).to_bytes(_LENGTH_BYTES) + header)
        file.write(constants)


def _trim(folder: Path) -> None:
    files = [(path.stat(), path) for path in folder.iterdir() if path.is_file()]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > max(CACHE_BYTES, status.st_size):
            path.unlink()
