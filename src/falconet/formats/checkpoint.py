"""Published checkpoints, fetched and read as NumPy arrays under PyTorch's names."""

import hashlib
import http.client
import importlib.util
import pickle
import shutil
import tempfile
import urllib.request
from contextlib import suppress
from io import BufferedRandom, BufferedReader
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load_file

from falconet.errors import FalconetError, MissingExtraError
from falconet.graph import Array

HUB_FILE = "model.safetensors"
TIMEOUT_SECONDS = 60
_File = BufferedReader | BufferedRandom
_WAY_OUT = "try again, or use --no-weights (weights=None) to time it, or to train from scratch"


def fetch_from_hub(repository: str) -> dict[str, Array]:
    """A repository's weights, from the Hugging Face cache if they are there."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    path = try_to_load_from_cache(repository, HUB_FILE)
    if isinstance(path, str):
        with suppress(OSError, SafetensorError):
            return load_file(path, backend="pread")
    try:
        path = hf_hub_download(repository, HUB_FILE, force_download=isinstance(path, str))
        return load_file(path, backend="pread")
    # The hub's client lets through the errors of whichever HTTP library its version uses.
    except Exception as error:
        raise FalconetError(
            f"cannot download the weights {repository} from the Hugging Face hub "
            f"({type(error).__name__}); {_WAY_OUT}"
        ) from error


def fetch_from_torchvision(url: str) -> dict[str, Array]:
    """One of torchvision's checkpoints, whose names end in the first digits of their SHA-256."""
    if importlib.util.find_spec("torch") is None:
        raise MissingExtraError("Reading torchvision's pretrained weights, once,", "train")
    import torch

    name = url.rpartition("/")[2]
    # torchvision's own copy saves a download, and lets a machine without a network be served.
    copy = Path(torch.hub.get_dir(), "checkpoints", name)
    with suppress(OSError), copy.open("rb") as file:
        if _has_hash(file, name):
            return _read_state_dict(file, url)
    with tempfile.TemporaryFile() as file:
        _download(url, file, copy)
        if not _has_hash(file, name):
            raise FalconetError(f"{url} arrived incomplete or altered: wrong SHA-256; {_WAY_OUT}")
        return _read_state_dict(file, url)


def _download(url: str, file: _File, copy: Path) -> None:
    from rich.console import Console
    from rich.progress import wrap_file

    console = Console(stderr=True)
    try:
        with (
            urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
            wrap_file(
                response,
                response.length or 0,
                description="Downloading weights",
                console=console,
                transient=True,
                disable=not console.is_terminal,
            ) as source,
        ):
            shutil.copyfileobj(source, file)
    except (OSError, http.client.HTTPException) as error:
        raise FalconetError(
            f"cannot download {url} ({error}); save it as {copy}, {_WAY_OUT}"
        ) from error


def _has_hash(file: _File, name: str) -> bool:
    file.seek(0)
    digest = hashlib.file_digest(file, "sha256").hexdigest()
    return digest.startswith(Path(name).stem.rpartition("-")[2])


def _read_state_dict(file: _File, url: str) -> dict[str, Array]:
    import torch

    file.seek(0)
    try:
        state = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise FalconetError(f"{url} is not a checkpoint of plain tensors") from error
    return {key: tensor.detach().numpy() for key, tensor in state.items()}
