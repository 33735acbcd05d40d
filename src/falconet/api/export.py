"""`falconet export`: a model as a C library, a web bundle or an ONNX file."""

import importlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from falconet.api.load import ModelSource, load_spec
from falconet.deploy.bundle import Exporter, Settings
from falconet.deploy.folder import check_folder, deliver
from falconet.deploy.parity import Check, check_parity, sample_photos
from falconet.deploy.platforms import PLATFORMS
from falconet.errors import FalconetError
from falconet.graph import Precision
from falconet.graph.spec import Task
from falconet.runtime.model import Model, check_can_answer
from falconet.vision.images import Pixels, read_pixels
from falconet.vision.sources import find_images, user_path
from falconet.zoo.registry import ImageSize

_MOST_PHOTOS = 20


@dataclass(frozen=True)
class _Kind:
    """The exporter's module in `deploy` and its name, and the settings that it obeys."""

    module: str
    function: str
    settings: tuple[str, ...]


_C = _Kind("c_library", "export_c", ("name", "cpu", "threads", "external_weights", "jni"))
_KINDS = {
    **dict.fromkeys(("host", *PLATFORMS), _C),
    "web": _Kind("web", "export_web", ("name",)),
    "onnx": _Kind("onnx_model", "export_onnx", ("name", "bare", "conf")),
}


@dataclass(frozen=True)
class Export:
    """`parity` is "passed" if any of the `checks` could run. One that fails raises ParityError.

    `cpus` names the kernel sets, fastest first. Exports with one `code_id` can swap weights files.
    """

    model: str
    task: Task
    precision: Precision
    target: str
    output: str
    files: tuple[str, ...]
    cpus: tuple[str, ...]
    code_bytes: int | None
    weights_bytes: int | None
    memory_bytes: int | None
    workspace_bytes: int | None
    code_id: str | None
    parity: Literal["passed", "not run"]
    checks: tuple[Check, ...]


def export(
    model: ModelSource | Model,
    output: str | os.PathLike[str],
    *,
    target: str = "host",
    name: str = "model",
    cpu: str | None = None,
    threads: int = 1,
    external_weights: bool = False,
    jni: bool = False,
    bare: bool = False,
    conf: float | None = None,
    photos: str | os.PathLike[str] | None = None,
    precision: Precision | None = None,
    imgsz: ImageSize | None = None,
    on_step: Callable[[str], object] = lambda _: None,
) -> Export:
    """Write into the folder `output` all that it takes to turn pixels into the model's answer.

    `name` starts the names of files and functions. `cpu` builds for one CPU, where the default runs
    on all of the target's. `threads` is the most that may share one photo. `external_weights` keeps
    the weights and labels in a file, and `jni` adds the Kotlin class that Android always gets.
    For ONNX, `bare` writes the network alone, and `conf` is a detector's threshold.

    The export is run on sample photos and on `photos`, a file, a folder or a glob, and nothing is
    written unless it answers as Python does. `on_step` is told what takes the time.
    """
    settings = Settings(target, name, cpu, threads, external_weights, jni, bare, conf)
    exporter = _exporter(settings)
    if not os.fspath(output):
        raise FalconetError("the output must be a folder, but its name is empty")
    check_folder(folder := user_path(output))
    pictures = [*_read_photos(photos), *sample_photos()]
    source = model.spec if isinstance(model, Model) else model
    check_can_answer(spec := load_spec(source, precision=precision, imgsz=imgsz))

    with tempfile.TemporaryDirectory(prefix="falconet-") as temporary:
        (built := Path(temporary, "export")).mkdir()
        on_step(f"Building {spec.name} for {target}")
        bundle = exporter(spec, settings, built)
        on_step("Comparing its answers with Python's")
        checks = check_parity(spec, bundle.runners, pictures)
        files = deliver(built, folder)
    return Export(
        model=spec.name,
        task=spec.task,
        precision=spec.precision,
        target=target,
        output=str(folder),
        files=tuple(files),
        cpus=bundle.cpus,
        code_bytes=bundle.code_bytes,
        weights_bytes=bundle.weights_bytes,
        memory_bytes=bundle.memory_bytes,
        workspace_bytes=bundle.workspace_bytes,
        code_id=bundle.code_id,
        parity="passed" if any(check.status == "passed" for check in checks) else "not run",
        checks=checks,
    )


def _exporter(settings: Settings) -> Exporter:
    kind = _KINDS.get(settings.target)
    if kind is None:
        raise FalconetError(
            f"there is no target {settings.target!r}; choose from {', '.join(_KINDS)}"
        )
    for field in fields(settings)[1:]:
        if field.name not in kind.settings and getattr(settings, field.name) != field.default:
            option = field.name.replace("_", "-")
            raise FalconetError(f"--{option} does not apply to the target {settings.target}")
    module = importlib.import_module(f"falconet.deploy.{kind.module}")
    exporter: Exporter = getattr(module, kind.function)
    return exporter


def _read_photos(photos: str | os.PathLike[str] | None) -> list[Pixels]:
    paths = [] if photos is None else find_images(photos)
    return [read_pixels(path) for path in paths[:: len(paths) // _MOST_PHOTOS + 1]]
