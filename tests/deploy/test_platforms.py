"""Each platform's files, and its answers under an emulator where there is one."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.libraries import HOST, SPECS, Loaded, exported, image_of, need

from falconet.deploy import calling
from falconet.deploy.calling import Picture
from falconet.deploy.interface import Format, Options
from falconet.deploy.parity import ParityError
from falconet.deploy.platforms import PLATFORMS

COMMON = {"CMakeLists.txt", "README.md", "example.c", "libmodel.a", "model.h"}
EMULATORS = {"linux-x86_64": "qemu-x86_64", "linux-armv7": "qemu-arm"}


def emulator(target):
    return need(EMULATORS.get(target, "qemu-aarch64"))


def run_on(core, export, kind, pictures, work):
    platform, spec = PLATFORMS[export.target], SPECS[kind]()
    harness = calling.build_harness(
        spec, "model", platform, Path(export.output), work, 2**20, 2**22
    )
    command = [emulator(export.target), "-cpu", core, harness]
    return calling.call_harness(spec, command, None, 0, pictures, Options(0, 0))


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        ("classifier", "linux-x86_64"),
        ("classifier", "linux-aarch64"),
        ("classifier", "linux-armv7"),
        ("single_shot", "android-arm64"),
        ("two_stage", "linux-armv7"),
    ],
)
def test_int8_is_identical_on_every_cpu_that_can_be_run(kind, target):
    emulator(target)
    export = exported(kind, target)
    assert export.cpus == PLATFORMS[target].cpus
    for cpu, check in zip(export.cpus, export.checks, strict=True):
        if check.status == "not run":
            assert "vnni" in cpu
        else:
            assert (check.identical, check.photos) == (True, 3)
            assert check.answers >= 15


def test_float32_is_within_its_tolerance():
    emulator("linux-aarch64")
    (check,) = exported("float_two_stage", "linux-aarch64", cpu="pi4").checks
    assert check.answers >= 50
    assert check.score_error <= 0.001
    assert check.box_error <= 0.5


@pytest.mark.parametrize(
    ("target", "core"),
    [
        ("linux-x86_64", "qemu64"),
        ("linux-x86_64", "SandyBridge"),
        ("linux-aarch64", "cortex-a53"),
        ("linux-aarch64", "cortex-a76"),
        ("linux-armv7", "cortex-a7"),
    ],
)
def test_an_old_cpu_finds_its_kernels_and_reads_frames_alike(target, core, tmp_path):
    data = np.random.default_rng(0).integers(0, 256, (100, 71), np.uint8)
    formats = (Format.NV12, Format.NV21, Format.I420, Format.GREY)
    pictures = [Picture(data.tobytes(), 69, 55, 71, format) for format in formats]
    answers = run_on(core, exported("classifier", target), "classifier", pictures, tmp_path)
    here = Loaded(exported("classifier", threads=2, jni=True))
    for format, answer in zip(formats, answers, strict=True):
        image = image_of(data, format)
        image.width, image.height = 69, 55
        here.predict(image)
        np.testing.assert_array_equal(answer.outputs[0], here.output(7))


@pytest.mark.parametrize(
    ("target", "cpu", "cores"),
    [
        ("linux-x86_64", "avx2", ("qemu64", "SandyBridge", "Haswell,-xsave")),
        ("linux-aarch64", "pi5", ("cortex-a53",)),
        ("linux-armv7", None, ("cortex-a7,neon=off",)),
    ],
)
def test_a_build_for_another_cpu_gives_an_error_code(target, cpu, cores, tmp_path):
    export = exported("classifier", target, **({"cpu": cpu} if cpu else {}))
    assert len(export.cpus) == 1
    for core in cores:
        with pytest.raises(ParityError, match="this CPU lacks instructions"):
            run_on(core, export, "classifier", [], tmp_path)


def readelf(*arguments):
    return subprocess.check_output([need("readelf"), "-W", *arguments], text=True)


@pytest.mark.parametrize(
    ("kind", "target", "needs"),
    [
        ("classifier", "linux-x86_64", set()),
        ("two_stage", "linux-armv7", {"getauxval"}),
        ("single_shot", "android-arm64", {"getauxval"}),
    ],
)
def test_a_shared_library_is_fit_to_load_anywhere(kind, target, needs):
    library = Path(exported(kind, target).output, "libmodel.so")
    symbols = [x.split() for x in readelf("--dyn-syms", library).splitlines() if "GLOBAL" in x]
    # With no other function to call, it cannot allocate.
    assert {x[7] for x in symbols if x[6] == "UND"} == needs
    public = {x[7] for x in symbols if x[6] != "UND"}
    jni = {x for x in public if x.startswith("Java_falconet_Model_")}
    assert {x.removeprefix("model_") for x in public - jni} == {"init", *calling.SIGNATURES}
    assert len(jni) == (6 if target == "android-arm64" else 0)
    segments = [x.split() for x in readelf("-l", library).splitlines()]
    assert {int(x[-1], 16) % 16384 for x in segments if x[:1] == ["LOAD"]} == {0}
    assert [x[6:-1] for x in segments if x[:1] == ["GNU_STACK"]] == [["RW"]]
    assert "TEXTREL" not in readelf("-d", library)


@pytest.mark.parametrize(
    ("target", "extra", "start"),
    [
        ("macos-arm64", {"libmodel.dylib", "module.modulemap"}, b"\xcf\xfa\xed\xfe\x0c\0\0\1"),
        ("ios-arm64", {"module.modulemap"}, None),
        ("windows-x86_64", {"model.dll", "model.lib"}, b"MZ"),
    ],
)
def test_other_systems_are_built_and_reported_as_not_run(target, extra, start):
    platform = PLATFORMS[target]
    export = exported("classifier", target, threads=2, cpu=platform.cpus[1])
    assert set(export.files) == COMMON | extra
    assert export.parity == ("passed" if platform == HOST else "not run")
    archive = Path(export.output, "libmodel.a").read_bytes()
    assert b"model_predict" in archive
    assert b"chkstk" not in archive
    if start:
        shared = Path(export.output, platform.shared_library("model")).read_bytes()
        assert shared.startswith(start)
        assert b"predict" in shared
    if platform.is_apple:
        assert 'header "model.h"' in Path(export.output, "module.modulemap").read_text()
