"""The web export: WebAssembly, the module that calls it, its types, and a page to try it on."""

import ctypes
import math
from pathlib import Path

from falconet.compiler.targets.wasm import STACK_FLAGS, WASM
from falconet.deploy import interface
from falconet.deploy.bundle import Bundle, Settings
from falconet.deploy.library import Library
from falconet.deploy.tools import render, zig
from falconet.deploy.web_check import node_runner
from falconet.graph import ModelSpec
from falconet.vision.images import MAX_PIXELS

SUFFIXES = ("wasm", "weights", "mjs", "d.mts")
# The entry points that the module calls.
_ENTRIES = ("load", "workspace_size", "predict", "label", "output", "error_text")


def export_web(spec: ModelSpec, settings: Settings, folder: Path) -> Bundle:
    library = Library(spec, [WASM], settings.name)
    code, weights, module, types = (folder / f"{settings.name}.{suffix}" for suffix in SUFFIXES)
    _link(library, folder.parent / "objects", code)
    weights.write_bytes(library.weights)
    values = _template_values(library)
    render("web/model.mjs", module, **values)
    render("web/model.d.mts", types, **values)
    render("web/index.html", folder / "index.html", **values)
    return Bundle(
        [node_runner(module)],
        cpus=(WASM.name,),
        code_bytes=code.stat().st_size + module.stat().st_size,
        weights_bytes=len(library.weights),
        memory_bytes=library.memory_bytes,
        workspace_bytes=library.workspace_bytes(interface.USUAL_SIDE, interface.USUAL_SIDE),
        code_id=library.code_id,
    )


def _link(library: Library, work: Path, output: Path) -> None:
    work.mkdir()
    objects = library.objects()
    for name, contents in objects.items():
        (work / name).write_bytes(contents)
    exports = (f"--export={library.plan.name}_{entry}" for entry in _ENTRIES)
    flags = ("--no-entry", "--strip-all", "--fatal-warnings", *STACK_FLAGS, *exports)
    zig("wasm-ld", *flags, *objects, "-o", output.absolute(), folder=work)
    # The linker marks it as a program to run.
    output.chmod(output.stat().st_mode & ~0o111)


def _template_values(library: Library) -> dict[str, object]:
    plan, spec = library.plan, library.plan.spec
    _, height, width = spec.graph.input_shape
    about = {"name": spec.name, "task": spec.task, "precision": spec.precision}
    return {
        "name": plan.name,
        "about": about | {"width": width, "height": height},
        "detects": spec.detector is not None,
        "output_shapes": spec.graph.output_shapes,
        "output_sizes": [math.prod(shape) for shape in spec.graph.output_shapes],
        "memory_bytes": library.memory_bytes,
        "most_answers": plan.most_answers,
        "default_confidence": plan.default_confidence,
        "longest_side": interface.LONGEST_SIDE,
        "most_pixels": MAX_PIXELS,
        "rgba": interface.Format.RGBA.value,
        # Here a pointer is one word, as the image's other fields are.
        "image_words": len(interface.Image._fields_),
        "option_words": ctypes.sizeof(interface.Options) // 4,
        "answer_words": ctypes.sizeof(interface.Answer) // 4,
    }
