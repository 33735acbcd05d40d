"""The C export: libraries, a header, an example, and what each system's own language needs."""

from collections.abc import Mapping
from pathlib import Path

from falconet.compiler.request import Colours
from falconet.compiler.targets.arm import APPLE_FEATURE_NAMES, LINUX_FEATURE_BITS
from falconet.deploy import interface, linking
from falconet.deploy.bundle import Bundle, Settings
from falconet.deploy.c_runners import runners
from falconet.deploy.library import Library
from falconet.deploy.plan import WORKERS_BYTES
from falconet.deploy.platforms import Platform, find_platform
from falconet.deploy.tools import render
from falconet.errors import FalconetError
from falconet.graph import ModelSpec
from falconet.runtime.model import is_multi_label

# 32-bit Arm says whether it has NEON in this bit of this entry of the auxiliary vector.
_NEON_BIT = (16, 12)
_JNI_SYSTEMS = ("android", "linux", "macos")


def export_c(spec: ModelSpec, settings: Settings, folder: Path) -> Bundle:
    platform, name = find_platform(settings.target), settings.name
    _check(platform, settings)
    library = Library(
        spec,
        platform.targets(settings.cpu, spec.precision),
        name,
        threads=settings.threads,
        any_weights=settings.external_weights,
        baseline=platform.baseline,
        embeds=not settings.external_weights,
    )
    values = _template_values(library, platform, settings)
    texts = {"model.h": f"{name}.h"} | {x: x for x in ("example.c", "CMakeLists.txt", "README.md")}
    if values["jni"]:
        texts["Model.kt"] = f"{values['Name']}.kt"
    if platform.is_apple:
        texts["module.modulemap"] = "module.modulemap"
    for template, file in texts.items():
        render(f"c/{template}", folder / file, **values)

    (work := folder.parent / "objects").mkdir()
    weights = folder / f"{name}.weights" if settings.external_weights else work / "weights"
    weights.write_bytes(library.weights)
    code_bytes = _build(library, platform, values, work, folder)
    return Bundle(
        runners(library, platform, not settings.external_weights, work, folder),
        cpus=tuple(x.target.name for x in library.plan.sets),
        code_bytes=code_bytes,
        weights_bytes=len(library.weights),
        memory_bytes=library.memory_bytes,
        workspace_bytes=library.workspace_bytes(interface.USUAL_SIDE, interface.USUAL_SIDE),
        code_id=library.code_id,
    )


def _check(platform: Platform, settings: Settings) -> None:
    if not isinstance(settings.threads, int) or not 1 <= settings.threads <= interface.MOST_THREADS:
        raise FalconetError(
            f"threads is {settings.threads!r}, but must be a whole number "
            f"from 1 to {interface.MOST_THREADS}"
        )
    if settings.jni and platform.system not in _JNI_SYSTEMS:
        raise FalconetError(f"--jni is for Android, Linux and macOS, not {platform.name}")


def _build(
    library: Library, platform: Platform, values: Mapping[str, object], work: Path, folder: Path
) -> int:
    """Write the libraries, and give the size of their object files, less the weights."""
    name = library.plan.name
    probe = f"{name}_probe_stack" if platform.system == "windows" else None
    files = library.objects(platform.triple, probe)
    for file, contents in files.items():
        (work / file).write_bytes(contents)

    def compiled(template: str) -> str:
        render(f"c/{template}", source := work / f"{name}-{template}", **values)
        return linking.compile_c(platform, source, "-I", folder)

    objects = [*files, compiled("system.c")]
    linking.archive(platform, objects, work, folder / f"lib{name}.a")
    if shared := platform.shared_library(name):
        objects += [compiled("jni.c")] if values["jni"] else []
        has_threads = library.plan.threads > 1
        linking.link_shared(platform, objects, library.exports, has_threads, work, folder / shared)
    size = sum((work / file).stat().st_size for file in objects)
    return size - (len(library.weights) if values["embeds"] else 0)


def _template_values(library: Library, platform: Platform, settings: Settings) -> dict[str, object]:
    plan, spec, name = library.plan, library.plan.spec, settings.name
    credit = {"source": spec.provenance.source, "licence": spec.provenance.licence}
    return {
        "name": name,
        "Name": "".join(word[0].upper() + word[1:] for word in name.split("_")),
        "NAME": name.upper(),
        "platform": platform,
        "shared": platform.shared_library(name),
        "embeds": not settings.external_weights,
        "jni": settings.jni or platform.system == "android",
        "targets": [x.target for x in plan.sets],
        "cpus": [x.target.name for x in plan.sets],
        "threads": plan.threads,
        "code_id": library.code_id,
        "precision": spec.precision,
        "detects": spec.detector is not None,
        "multi_label": spec.detector is None and is_multi_label(spec),
        "classes": plan.classes,
        "most_answers": plan.most_answers,
        "default_confidence": plan.default_confidence,
        "output_shapes": spec.graph.output_shapes,
        # One line each, and indented, so that no text from the model file becomes markup.
        "credit": [f"{key}: {' '.join(text.split())}" for key, text in credit.items() if text],
        "memory_bytes": library.memory_bytes,
        "workspace_bytes": library.workspace_bytes(interface.USUAL_SIDE, interface.USUAL_SIDE),
        "workers_bytes": WORKERS_BYTES,
        "usual_side": interface.USUAL_SIDE,
        "longest_side": interface.LONGEST_SIDE,
        "Error": interface.Error,
        "errors": interface.ERROR_TEXTS,
        "formats": list(interface.Format),
        "colours": list(Colours),
        "apple_names": APPLE_FEATURE_NAMES,
        "linux_bits": LINUX_FEATURE_BITS | {"neon": _NEON_BIT},
    }
