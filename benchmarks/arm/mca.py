"""Cycles from llvm-mca, which assumes that every load hits the first cache."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from falconet.compiler.targets import TARGETS, Target
from falconet.graph import Precision

# The version that llvmlite holds knows the most cores.
PROGRAMS = ("llvm-mca-22", "llvm-mca")
_TURNS = 6
_PEAK_REGISTERS = range(4, 16)


@dataclass(frozen=True)
class Multiply:
    """`form` adds to register {}, and `pattern` matches every spelling in the kernels."""

    form: str
    pattern: str
    mult_adds: int


_FMLA = Multiply("fmla v{}.4s, v0.4s, v1.s[0]", r"fmla\s", 4)
_MULTIPLIES = {
    "neon": (Multiply("smlal v{}.8h, v0.8b, v1.8b", r"sm(lal|ull)2?\s", 8), _FMLA),
    "neon-dot": (Multiply("sdot v{}.4s, v0.16b, v1.4b[0]", r"sdot\s", 16), _FMLA),
    "neon-i8mm": (Multiply("smmla v{}.4s, v0.16b, v1.16b", r"smmla\s", 32), _FMLA),
    "armv7": (
        Multiply("vmlal.s8 q{}, d0, d1", r"vm(lal|ull)\.s8\s", 8),
        Multiply("vmla.f32 q{}, q0, d2[0]", r"vmla\.f32\s", 4),
    ),
}


@dataclass(frozen=True)
class Core:
    """`model` is LLVM's name for the core whose pipeline stands in for this one."""

    name: str
    target_name: str
    model: str

    @property
    def target(self) -> Target:
        return TARGETS[self.target_name]

    def multiply(self, precision: Precision) -> Multiply:
        return _MULTIPLIES[self.target_name][precision == "float32"]

    def peak(self, precision: Precision) -> float:
        """Mult-adds a cycle, in a loop of independent multiplies alone."""
        multiply = self.multiply(precision)
        lines = [multiply.form.format(number) for number in _PEAK_REGISTERS] * 20
        return len(lines) * multiply.mult_adds / self.cycles([lines])[0]

    def cycles(self, bodies: Sequence[Sequence[str]]) -> list[float]:
        """For one turn of each loop, once the pipeline has filled."""
        regions = "".join(
            "# LLVM-MCA-BEGIN\n" + "\n".join(body) + "\n# LLVM-MCA-END\n" for body in bodies
        )
        source = "here:\n" + re.sub(r"\.L\w+", "here", regions.replace("\nret\n", "\n"))
        few, many = (self._total_cycles(source, turns) for turns in (2, _TURNS))
        return [(b - a) / (_TURNS - 2) for a, b in zip(few, many, strict=True)]

    def _total_cycles(self, source: str, turns: int) -> list[int]:
        program = next(filter(None, map(shutil.which, PROGRAMS)), None)
        if program is None:
            raise SystemExit("llvm-mca is not installed; Debian has it in llvm-22")
        command = [
            program,
            f"-mtriple={self.target.triple}",
            f"-mcpu={self.model}",
            f"-iterations={turns}",
            "-all-views=false",
            "-summary-view",
        ]
        report = subprocess.run(
            command, input=source, stdout=subprocess.PIPE, text=True, check=True
        )
        return [int(cycles) for cycles in re.findall(r"Total Cycles: +(\d+)", report.stdout)]


CORES = {
    "a53": Core("Cortex-A53", "neon", "cortex-a53"),
    "a72": Core("Cortex-A72", "neon", "cortex-a72"),
    "a55": Core("Cortex-A55", "neon-dot", "cortex-a55"),
    # LLVM gives the A76 the A57's pipeline. The Neoverse N1 is the A76 in a server.
    "a76": Core("Cortex-A76", "neon-dot", "neoverse-n1"),
    "a710": Core("Cortex-A710", "neon-i8mm", "cortex-a710"),
    "v1": Core("Neoverse V1", "neon-i8mm", "neoverse-v1"),
    "armv7": Core("Cortex-A72, 32-bit", "armv7", "cortex-a72"),
}
