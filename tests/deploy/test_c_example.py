"""The example and the header, through the system's own compilers."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.libraries import AWKWARD, HOST, SPECS, exported, in_python, need
from support.pictures import scene

import falconet
from falconet.cli import main
from falconet.formats.falconet_file import write_model

STRICT = ("-Wall", "-Wextra", "-pedantic", "-Wconversion", "-Wshadow", "-Werror")
PHOTO = scene(61, 45)


def classifier():
    return Path(exported("classifier", threads=2, jni=True).output)


def detector():
    return Path(exported("single_shot", name="boxes", cpu="native").output)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    builds = {
        "classifier": ("cc", "-std=c99", classifier(), "libmodel.a", "-lpthread"),
        "single_shot": ("c++", "-xc++", detector(), "libboxes.a"),
    }
    for kind, (compiler, language, source, library, *links) in builds.items():
        inputs = (language, source / "example.c", "-xnone", source / library, *links)
        assert run(need(compiler), *STRICT, *inputs, "-o", folder / kind).stderr == ""
    return folder


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PHOTO).save(path := tmp_path / 'caf\u00e9 "1".ppm')
    return path


@pytest.mark.parametrize("options", [(), ("--top", "7"), ("--conf", "0.001"), ("--conf", "1")])
@pytest.mark.parametrize("kind", ["classifier", "single_shot"])
def test_it_prints_the_line_that_predict_prints(programs, photo, capsys, kind, options):
    write_model(SPECS[kind](), model := photo.with_name("model.falconet"))
    assert main(["predict", str(model), str(photo), "--json", "--threads", "1", *options]) == 0
    assert run(programs / kind, photo, *options).stdout == capsys.readouterr().out


def test_labels_arrive_unchanged(programs, photo):
    answer = json.loads(run(programs / "classifier", photo, "--top", "7").stdout)
    assert set(answer["label"]) == {*AWKWARD, "f", "g"}


@pytest.mark.parametrize(
    "contents",
    [
        b"P6\n# by GIMP\n61 # wide\n\t45\r\n#\n255\n" + PHOTO.tobytes() + b"\n",
        b"P6 61 45 255 " + b"\n#" + PHOTO.tobytes()[2:],
        b"P5 61 45 255\n" + PHOTO[..., 0].tobytes(),
        b"P6 61 45 30\n" + (PHOTO // 9).tobytes(),
        b"P6 61 45 65535\n" + (PHOTO * np.uint16(251)).astype(">u2").tobytes(),
    ],
    ids=["comments", "pixels like a comment", "grey", "few levels", "16 bits"],
)
def test_it_reads_a_ppm_as_python_does(programs, photo, contents):
    photo.write_bytes(contents)
    answer = json.loads(run(programs / "classifier", photo).stdout)
    assert answer == in_python("classifier")(photo).to_dict()


@pytest.mark.parametrize(
    ("contents", "arguments", "reason"),
    [
        (b"", (), "not a binary PPM"),
        (b"P3 1 1 255 0 0 0", (), "not a binary PPM"),
        (b"P6 2 x", (), "header is damaged"),
        (b"P6 99999999999999999999 1 255\n", (), "header is damaged"),
        (b"P6 40000 1 255\n", (), "over 32768"),
        (b"P6 2 2 255\n12345678901", (), "ends before"),
        (b"P6 1 1 65535\n12345", (), "ends before"),
        (None, ("--conf", "2"), "from 0 to 1"),
        (None, ("--top",), "usage"),
        (None, ("--tops", "1"), "usage"),
    ],
)
def test_a_mistake_is_one_line(programs, photo, contents, arguments, reason):
    if contents is not None:
        photo.write_bytes(contents)
    done = subprocess.run([programs / "classifier", photo, *arguments], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1)
    assert reason.encode() in done.stderr


def test_it_times_itself(programs, photo):
    done = run(programs / "classifier", photo, "--time", "3")
    assert "the median of 3 runs" in done.stderr
    assert "with 2 threads" in done.stderr


def test_the_same_program_runs_on_the_oldest_cpu(programs, photo):
    if HOST.system != "linux":
        pytest.skip("qemu-user runs Linux programs")
    oldest = {"x86_64": "qemu64", "aarch64": "cortex-a53"}[HOST.baseline.architecture]
    command = (programs / "classifier", photo, "--time", "1")
    done = run(need(f"qemu-{HOST.baseline.architecture}"), "-cpu", oldest, *command)
    assert f"on {HOST.cpus[-1]} " in done.stderr
    assert done.stdout == run(*command).stdout


def test_cmake_links_two_models_into_one_program(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.13)
        project(app C)
        add_subdirectory("{classifier()}" first)
        add_subdirectory("{detector()}" second)
        add_executable(static main.c)
        target_link_libraries(static model::static boxes::static)
        add_executable(shared main.c)
        target_link_libraries(shared model::shared boxes::shared)
        """
    )
    (tmp_path / "main.c").write_text(
        """#include <stdio.h>
        #include "boxes.h"
        #include "model.h"
        #define ASK(name, NAME) { \\
            static char model[NAME##_MEMORY_SIZE], workspace[NAME##_WORKSPACE_SIZE]; \\
            name##_image image = {(const uint8_t *)"abc", 1, 1, 3, NAME##_RGB}; \\
            name##_answer best; \\
            name##_init(model, sizeof model); \\
            name##_predict(model, &image, NULL, workspace, sizeof workspace, &best, 1); \\
            printf("%.9g ", best.confidence); }
        int main(void) { ASK(model, MODEL) ASK(boxes, BOXES) }
        """
    )
    run(need("cmake"), "-S", tmp_path, "-B", tmp_path / "build")
    run("cmake", "--build", tmp_path / "build")
    pixel = np.frombuffer(b"abc", np.uint8).reshape(1, 1, 3)
    expected = [in_python(kind)(pixel).confidence[0] for kind in ("classifier", "single_shot")]
    for program in ("static", "shared"):
        assert [*map(np.float32, run(tmp_path / "build" / program).stdout.split())] == expected


def test_cmake_builds_the_example_with_its_weights_beside_it(tmp_path, photo):
    folder = tmp_path / "my app"
    falconet.export(SPECS["classifier"](), folder, cpu="native", external_weights=True)
    run(need("cmake"), "-S", folder, "-B", tmp_path / "build")
    run("cmake", "--build", tmp_path / "build")
    answer = json.loads(run(tmp_path / "build" / "example", photo, cwd=tmp_path).stdout)
    assert answer == in_python("classifier")(photo).to_dict()
