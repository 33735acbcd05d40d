"""The `.falconet` file: safetensors, with the model as versioned JSON in its header."""

import hashlib
import math
import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save, save_file

from falconet.errors import FalconetError, GraphError
from falconet.formats.falconet_compressed import compress_tensors, expand_tensors
from falconet.formats.falconet_header import Header, encode, least_version, pack, unpack
from falconet.graph import Array, ModelSpec
from falconet.graph.ops import require
from falconet.graph.verifier import verify, verify_detector, verify_preprocessing
from falconet.storage import atomic_write

VERSION = 3
_LFS_POINTER = b"version https://git-lfs"
_KEY = "falconet"
_STORED_TYPES = ("F32", "I8", "U8")
# In place of the description, which a compressed file keeps among its tensors.
_ELSEWHERE = b"null"


class _Versioned(msgspec.Struct):
    """All that every version of the format has in common."""

    version: int


class _Envelope(_Versioned, forbid_unknown_fields=True):
    sha256: str
    model: msgspec.Raw


def write_model(spec: ModelSpec, path: Path) -> None:
    """Save a model. Whatever was at `path` stays until the new file is whole."""
    try:
        verify_model(spec)
        tensors, metadata = _contents(spec)
        with atomic_write(path) as draft:
            # safetensors makes a file that only its owner can read; a model gets the usual mode.
            draft.touch()
            mode = draft.stat().st_mode
            save_file(tensors, draft, metadata)
            draft.chmod(mode)
    except OSError as error:
        raise FalconetError(f"cannot write {path}: {error.strerror}") from error
    except (GraphError, SafetensorError, UnicodeError, msgspec.MsgspecError) as error:
        raise FalconetError(f"cannot write {path}: {error}") from error


def file_bytes(spec: ModelSpec) -> int:
    """The size of the file that `write_model` would write."""
    return len(save(*_contents(spec)))


def _contents(spec: ModelSpec) -> tuple[dict[str, Array], dict[str, str]]:
    header, tensors = pack(spec)
    model = encode(header)
    if spec.compressed:
        model, tensors = _ELSEWHERE, compress_tensors(model, header, tensors)
    envelope = _Envelope(least_version(spec), _checksum(model, tensors), msgspec.Raw(model))
    return tensors, {_KEY: msgspec.json.encode(envelope).decode()}


def read_model(path: Path) -> ModelSpec:
    """Open a model, having checked its checksum and everything that compiled code will trust."""
    try:
        envelope, tensors = _read_container(path)
        model = bytes(envelope.model)
        require(_checksum(model, tensors) == envelope.sha256, "its checksum does not match")
        if model == _ELSEWHERE:
            spec = replace(unpack(*expand_tensors(tensors)), compressed=True)
        else:
            spec = unpack(msgspec.json.decode(model, type=Header), tensors)
        verify_model(spec)
    except OSError as error:
        raise FalconetError(f"cannot read {path}: {error.strerror or error}") from error
    except SafetensorError as error:
        raise FalconetError(f"{path} is not a .falconet file, or is cut short") from error
    except (GraphError, RecursionError, UnicodeError, zlib.error, msgspec.MsgspecError) as error:
        raise FalconetError(f"{path} is damaged: {' '.join(str(error).split())}") from error
    return spec


def _read_container(path: Path) -> tuple[_Envelope, dict[str, Array]]:
    with path.open("rb") as start:
        if start.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise FalconetError(f"{path} is a Git LFS pointer, not a model: run `git lfs pull`")
    # A mapping would count the file against the process's memory a second time.
    with safe_open(path, "numpy", backend="pread") as file:
        text = (file.metadata() or {}).get(_KEY)
        if text is None:
            raise FalconetError(f"{path} is a safetensors file, but holds no Falconet model")
        if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
            raise FalconetError(
                f"{path} is in version {version} of the file format, and this Falconet reads up "
                f"to version {VERSION}: upgrade Falconet"
            )
        require(version > 0, f"its version is {version}")
        names = file.keys()
        for name in names:
            dtype = file.get_slice(name).get_dtype()
            require(dtype in _STORED_TYPES, f"its tensor {name!r} is of type {dtype}")
        return msgspec.json.decode(text, type=_Envelope), {n: file.get_tensor(n) for n in names}


def _checksum(model: bytes, tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(model)
    for name in sorted(tensors):
        digest.update(tensors[name].data)
    return digest.hexdigest()


def verify_model(spec: ModelSpec) -> None:
    """Raise GraphError unless the graph is sound, and all else in the model fits it."""
    verify(spec.graph)
    if spec.preprocessing is not None:
        verify_preprocessing(spec.preprocessing, spec.graph.input_shape)
    classes = math.prod(spec.graph.output_shapes[0])
    if spec.detector is not None:
        verify_detector(spec.detector, spec.graph, spec.preprocessing)
        classes = spec.detector.class_count(spec.graph)
    for kind, values in (("labels", spec.labels), ("label ids", spec.label_ids)):
        require(len(values) in (0, classes), f"it has {len(values)} {kind} for {classes} classes")
