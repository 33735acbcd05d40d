"""How each kernel set of a C library can be run on this machine, if at all."""

import shutil
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from falconet.compiler.targets import Target, host_targets
from falconet.deploy import calling, interface
from falconet.deploy.calling import Picture
from falconet.deploy.library import Library
from falconet.deploy.parity import Answer, Runner
from falconet.deploy.platforms import Platform
from falconet.graph.costs import mult_adds
from falconet.vision.images import Pixels

# The emulator and its oldest CPU for each kernel set. qemu has neither AVX-512 nor VNNI.
EMULATED = {
    "avx2": ("qemu-x86_64", "max"),
    "sse2": ("qemu-x86_64", "qemu64"),
    "neon-i8mm": ("qemu-aarch64", "max"),
    "neon-dot": ("qemu-aarch64", "cortex-a76"),
    "neon": ("qemu-aarch64", "cortex-a53"),
    "armv7": ("qemu-arm", "cortex-a8"),
}
# An emulator gets one photo, and more while they come to this many mult-adds: a few seconds' worth.
_EMULATED_MULT_ADDS = {"int8": 5e8, "float32": 1e8}


def runners(
    library: Library, platform: Platform, embeds: bool, work: Path, folder: Path
) -> list[Runner]:
    """This machine loads the shared library, and an emulator runs the static one."""
    plan, spec = library.plan, library.plan.spec
    weights = None if embeds else (folder / f"{plan.name}.weights").read_bytes()

    def options(conf: float | None) -> interface.Options:
        return interface.Options(plan.default_confidence if conf is None else conf, 0)

    def here(cpu: int, photos: Sequence[Pixels], conf: float | None) -> list[Answer]:
        path, pictures = (
            folder / str(platform.shared_library(plan.name)),
            [*map(Picture.of, photos)],
        )
        return calling.call_here(library, path, weights, cpu, pictures, options(conf))

    def emulated(
        command: Sequence[str], cpu: int, photos: Sequence[Pixels], conf: float | None
    ) -> list[Answer]:
        pictures = [*map(Picture.of, photos)]
        most_input = max(len(weights or b""), *(len(x.data) for x in pictures))
        room = max(library.workspace_bytes(x.width, x.height) for x in pictures)
        harness = calling.build_harness(spec, plan.name, platform, folder, work, most_input, room)
        return calling.call_harness(
            spec, [*command, harness], weights, cpu, pictures, options(conf)
        )

    def runner(cpu: int, target: Target) -> Runner:
        if platform.is_host and target in host_targets():
            return Runner(f"{target.name} on this CPU", partial(here, cpu))
        if missing := _why_not_emulated(platform, target):
            return Runner(target.name, missing=missing)
        emulator, core = EMULATED[target.name]
        photos = int(_EMULATED_MULT_ADDS[spec.precision] // max(mult_adds(spec.graph), 1))
        return Runner(
            f"{target.name} on an emulated {core}",
            partial(emulated, [emulator, "-cpu", core], cpu),
            most_photos=max(photos, 1),
        )

    return [runner(cpu, x.target) for cpu, x in enumerate(plan.sets, 1)]


def _why_not_emulated(platform: Platform, target: Target) -> str:
    if platform.system not in ("linux", "android"):
        return f"it needs {'a newer CPU' if platform.is_host else platform.name}"
    if target.name not in EMULATED:
        return "this CPU lacks its instructions, and so does qemu"
    emulator, _ = EMULATED[target.name]
    if sys.platform != "linux" or not shutil.which(emulator):
        return f"it needs {emulator}, from Linux's qemu-user package"
    return ""
