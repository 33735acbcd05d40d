"""The systems that a C library is built for, and the CPUs that each may have."""

import platform
import sys
from dataclasses import dataclass
from typing import Literal

from falconet.compiler.targets import TARGETS, Target, choose_target
from falconet.errors import FalconetError
from falconet.graph import Precision

System = Literal["linux", "android", "macos", "ios", "windows"]

_X86 = ("avx512-vnni", "avx2-vnni", "avx2", "sse2")
_ARM64 = ("neon-i8mm", "neon-dot", "neon")
# In float32, each of these has the same kernels as the next.
_FOR_BYTES_ONLY = ("avx2-vnni", "neon-i8mm")
# Other names for `--cpu`. Each stands for the first of its kernel sets that the platform has.
_CORES = {
    **dict.fromkeys(("cortex-a53", "cortex-a72", "cortex-a73", "pi3", "pi4"), ("neon", "armv7")),
    **dict.fromkeys(("cortex-a55", "cortex-a76", "cortex-a78", "pi5"), ("neon-dot", "armv7")),
    **dict.fromkeys(("cortex-a7", "cortex-a8", "cortex-a9", "pi2"), ("armv7",)),
    **dict.fromkeys(("cortex-a510", "cortex-a710", "apple-m2"), ("neon-i8mm",)),
    "apple-m1": ("neon-dot",),
}


@dataclass(frozen=True)
class Platform:
    """`cpus` names the kernel sets, from the fastest to the one that every device runs."""

    name: str
    system: System
    triple: str
    cpus: tuple[str, ...]

    @property
    def baseline(self) -> Target:
        return TARGETS[self.cpus[-1]]

    @property
    def is_apple(self) -> bool:
        return self.system in ("macos", "ios")

    @property
    def is_host(self) -> bool:
        system = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
        return self.system == system and self.baseline.is_host_architecture

    def shared_library(self, name: str) -> str | None:
        """An iOS app links its libraries in."""
        names = {"macos": f"lib{name}.dylib", "ios": None, "windows": f"{name}.dll"}
        return names.get(self.system, f"lib{name}.so")

    def targets(self, cpu: str | None, precision: Precision = "int8") -> list[Target]:
        """All of the platform's kernel sets that differ, or the one for `cpu`."""
        if cpu is None:
            return [
                TARGETS[name]
                for name in self.cpus
                if precision == "int8" or name not in _FOR_BYTES_ONLY
            ]
        choices = {name: (name,) for name in self.cpus} | _CORES
        if self.is_host:
            choices["native"] = (choose_target().name,)
        known = {key: sets for key, x in choices.items() if (sets := [*filter(self.has, x)])}
        if cpu.lower() not in known:
            raise FalconetError(f"{self.name} has no CPU {cpu!r}; choose from {', '.join(known)}")
        return [TARGETS[known[cpu.lower()][0]]]

    def has(self, cpu: str) -> bool:
        return cpu in self.cpus


PLATFORMS = {
    x.name: x
    for x in (
        Platform("linux-x86_64", "linux", "x86_64-unknown-linux-gnu", _X86),
        Platform("linux-aarch64", "linux", "aarch64-unknown-linux-gnu", _ARM64),
        Platform("linux-armv7", "linux", "armv7-unknown-linux-gnueabihf", ("armv7",)),
        Platform("android-arm64", "android", "aarch64-unknown-linux-android21", _ARM64),
        Platform("macos-arm64", "macos", "arm64-apple-macos11.0", _ARM64[:2]),
        Platform("ios-arm64", "ios", "arm64-apple-ios13.0", _ARM64),
        # These objects suit MSVC's linker too, and ask nothing of its run-time library.
        Platform("windows-x86_64", "windows", "x86_64-w64-windows-gnu", _X86),
    )
}


def find_platform(target: str) -> Platform:
    if target != "host":
        return PLATFORMS[target]
    for candidate in PLATFORMS.values():
        if candidate.is_host:
            return candidate
    raise FalconetError(
        f"no C library is built for {platform.system()} on {platform.machine()}; "
        f"choose from {', '.join(PLATFORMS)}"
    )
