"""From functions of LLVM IR to an object file, and from that to code that can be called."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from falconet.compiler.code import Code
from falconet.compiler.targets import Target

# Without the widths LLVM splits 512-bit vectors in two. Without "stackrealign" a spilled vector may
# straddle two pages, and in one process out of some dozens a kernel runs at half its speed.
_ATTRIBUTES = 'nounwind "stackrealign" "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_library_numbers = itertools.count()


@dataclass(frozen=True)
class Linkage:
    """How an object file is to join others. By default it is for this system, or else for Linux.

    With `private`, each exported name takes that prefix and is not seen outside the library.
    `stack_probe` names the routine that Windows needs in order to grow the stack by over a page.
    """

    triple: str | None = None
    private: str | None = None
    stack_probe: str | None = None


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _target_machine(target: Target, triple: str | None = None) -> llvm.TargetMachine:
    _initialize()
    triple = triple or (llvm.get_process_triple() if target.is_host_architecture else target.triple)
    placing = "static" if triple.startswith("wasm") else "pic"
    return llvm.Target.from_triple(triple).create_target_machine(
        target.cpu, target.llvm_features, opt=2, reloc=placing, codemodel="small"
    )


def _module(
    machine: llvm.TargetMachine,
    functions: Mapping[str, Code],
    exported: Collection[str],
    linkage: Linkage,
) -> llvm.ModuleRef:
    declarations = sorted({line for code in functions.values() for line in code.declarations})
    definitions = [code.definition(name, name in exported) for name, code in functions.items()]
    probing = f'uwtable "probe-stack"="{linkage.stack_probe}"' if linkage.stack_probe else ""
    attributes = f"attributes #0 = {{ {_ATTRIBUTES} {probing} }}"
    module = llvm.parse_assembly("\n".join([*declarations, *definitions, attributes]))
    if linkage.private:
        for name in exported:
            function = module.get_function(name)
            function.name, function.visibility = linkage.private + name, "hidden"
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # Kernels are written as they should run. All that is left is to put variables in registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.run(
        module,
        llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0)),
    )
    return module


def object_code(
    target: Target,
    functions: Mapping[str, Code],
    exported: Collection[str],
    linkage: Linkage | None = None,
) -> bytes:
    linkage = linkage or Linkage()
    machine = _target_machine(target, linkage.triple)
    return bytes(machine.emit_object(_module(machine, functions, exported, linkage)))


def assembly(target: Target, functions: Mapping[str, Code]) -> str:
    machine = _target_machine(target)
    return str(machine.emit_assembly(_module(machine, functions, functions, Linkage())))


class Library:
    """Machine code in this process's memory, for as long as this object lives."""

    def __init__(self, code: bytes, symbols: Collection[str]) -> None:
        _initialize()
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        self._jit = _jit()
        self._tracker = builder.link(self._jit, f"falconet{next(_library_numbers)}")

    def address(self, symbol: str) -> int:
        return int(self._tracker[symbol])


@cache
def _jit() -> llvm.LLJIT:
    return llvm.create_lljit_compiler(use_jit_link=True)
