"""From object files to each system's static and shared libraries, with no SDK.

Nothing is built but the files given. A shared library names what it needs of the system through a
stub that holds those names alone.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from falconet.deploy.platforms import Platform
from falconet.deploy.tools import ZIG_FOLDER, zig

THREAD_FUNCTIONS = (
    "sched_yield",
    *(f"pthread_{name}" for name in ("create", "join")),
    *(f"pthread_mutex_{name}" for name in ("init", "destroy", "lock", "unlock")),
    *(f"pthread_cond_{name}" for name in ("init", "destroy", "wait", "broadcast")),
)
_KERNEL32 = (
    *("CreateThread", "WaitForSingleObject", "CloseHandle", "SwitchToThread"),
    *("InitializeSRWLock", "AcquireSRWLockExclusive", "ReleaseSRWLockExclusive"),
    *("InitializeConditionVariable", "SleepConditionVariableSRW", "WakeAllConditionVariable"),
)
# The largest pages that each system may use: Android's 16 kB, and on an Arm server 64 kB.
_PAGE_BYTES = {"android": 16384, "linux": 65536}


def compile_c(platform: Platform, source: Path, *flags: object) -> str:
    """Compile a file that needs no C library into one beside it, and give that one's name."""
    result = source.with_suffix(".o").name
    zig(
        "clang",
        *("-target", platform.triple, "-O2", "-ffreestanding", "-fno-stack-protector"),
        *("-nostdinc", "-isystem", ZIG_FOLDER / "lib" / "include"),
        *([] if platform.system == "windows" else ["-fPIC", "-fvisibility=hidden"]),
        *(["-marm", "-fno-unwind-tables"] if platform.baseline.architecture == "armv7" else []),
        *(*flags, "-c", source.name, "-o", result),
        folder=source.parent,
    )
    return result


def archive(platform: Platform, objects: Sequence[str], work: Path, result: Path) -> None:
    kind = "darwin" if platform.is_apple else "coff" if platform.system == "windows" else "gnu"
    zig("ar", f"--format={kind}", "rcsD", result, *objects, folder=work)


def link_shared(
    platform: Platform,
    objects: Sequence[str],
    exports: Sequence[str],
    has_threads: bool,
    work: Path,
    result: Path,
) -> None:
    if platform.system == "windows":
        _link_dll(objects, exports, has_threads, work, result)
    elif platform.is_apple:
        _link_dylib(objects, work, result)
    else:
        stubs = _stubs(platform, _imports(platform, has_threads), work)
        _link_elf(platform, [*objects, *stubs], work, result)


def _link_elf(platform: Platform, inputs: Sequence[str], work: Path, result: Path) -> None:
    zig(
        "ld.lld",
        *("-shared", "-soname", result.name, "--no-undefined", "-Bsymbolic", "--hash-style=both"),
        *("-z", f"max-page-size={_PAGE_BYTES[platform.system]}", "-z", "noexecstack", "-z", "now"),
        *(["-z", "common-page-size=16384"] if platform.system == "android" else []),
        *("--build-id", *inputs, "-o", result),
        folder=work,
    )


def _imports(platform: Platform, has_threads: bool) -> dict[str, Sequence[str]]:
    basic = () if platform.baseline.architecture == "x86_64" else ("getauxval",)
    threads = THREAD_FUNCTIONS if has_threads else ()
    if platform.system == "android":
        return {"libc.so": (*basic, *threads)}
    # Before glibc 2.34, threads had a library of their own.
    return {"libc.so.6": basic, "libpthread.so.0": threads}


def _stubs(platform: Platform, imports: Mapping[str, Sequence[str]], work: Path) -> list[str]:
    needed = {library: names for library, names in imports.items() if names}
    for library, names in needed.items():
        source = work / "stub.c"
        source.write_text("".join(f"void {name}(void) {{}}\n" for name in names))
        stub = compile_c(platform, source, "-fvisibility=default")
        _link_elf(platform, [stub], work, work / library)
    return list(needed)


def _link_dll(
    objects: Sequence[str], exports: Sequence[str], has_threads: bool, work: Path, result: Path
) -> None:
    if has_threads:
        (work / "kernel32.def").write_text(
            "\n".join(["LIBRARY kernel32.dll", "EXPORTS", *_KERNEL32])
        )
        zig("dlltool", "-m", "i386:x86-64", "-d", "kernel32.def", "-l", "kernel32.lib", folder=work)
    zig(
        "lld-link",
        *("-dll", "-noentry", "-nodefaultlib", "-machine:x64", "-Brepro", f"-out:{result}"),
        *(f"-export:{name}" for name in exports),
        *(*objects, *(["kernel32.lib"] if has_threads else [])),
        folder=work,
    )


def _link_dylib(objects: Sequence[str], work: Path, result: Path) -> None:
    zig(
        "build-lib",
        *("-dynamic", "-target", "aarch64-macos.11.0", "-lc", "-fno-compiler-rt", "-fno-ubsan-rt"),
        *("-OReleaseFast", "-fstrip", "-install_name", f"@rpath/{result.name}"),
        *(*objects, f"-femit-bin={result}"),
        folder=work,
    )
