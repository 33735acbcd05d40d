"""The instruction sets, and which of them this CPU runs."""

from functools import cache

import llvmlite.binding as llvm

from falconet.compiler.targets.arm import ARM_TARGETS
from falconet.compiler.targets.armv7 import ARMV7
from falconet.compiler.targets.base import Target
from falconet.compiler.targets.wasm import WASM
from falconet.compiler.targets.x86 import X86_TARGETS
from falconet.errors import FalconetError

__all__ = ["TARGETS", "Target", "choose_target", "host_targets"]

# Within an architecture, the fastest comes first.
TARGETS: dict[str, Target] = {x.name: x for x in (*X86_TARGETS, *ARM_TARGETS, ARMV7, WASM)}


@cache
def host_targets() -> tuple[Target, ...]:
    """The targets that this CPU runs, fastest first."""
    return tuple(x for x in TARGETS.values() if x.is_host_architecture and x.host_has_features())


def choose_target(name: str | None = None) -> Target:
    """The named target if this CPU runs it, or by default the fastest that it does."""
    for target in host_targets():
        if name in (None, target.name):
            return target
    choices = ", ".join(target.name for target in host_targets())
    if not choices:
        raise FalconetError(f"Falconet runs on x86-64 and AArch64, not {llvm.get_process_triple()}")
    raise FalconetError(f"this CPU cannot run the target {name!r}; choose from {choices}")
