"""`falconet export`: its options, and what becomes of the user's folder."""

import json
import shutil
from pathlib import Path

import pytest
from support.pictures import write
from support.toy_models import colour_model

import falconet
from falconet.cli import main
from falconet.deploy import library
from falconet.deploy.folder import deliver
from falconet.formats.falconet_file import write_model


def contents(folder):
    return {x.name: x.read_bytes() for x in folder.iterdir()}


def built(folder, **files):
    for name, text in files.items():
        write(folder / name.replace("_", "."), text.encode())
    return folder


def test_the_command_prints_one_document(tmp_path, capsys):
    write_model(colour_model(), model := tmp_path / "colours.falconet")
    options = ["--cpu", "native", "--name", "hue_2", "--photos", write(tmp_path / "a.png", "red")]
    command = [*map(str, ["export", model, "-o", tmp_path / "app" / "lib", *options])]
    assert main([*command, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert {"hue_2.h", "libhue_2.a", "example.c"} < set(record["files"])
    assert (record["parity"], record["checks"][0]["photos"]) == ("passed", 4)
    first = contents(tmp_path / "app" / "lib")
    assert main(command) == 0
    assert "Python (4 photos, 12 answers)" in capsys.readouterr().out
    assert contents(tmp_path / "app" / "lib") == first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"name": x}, "ASCII letters") for x in ("", "2x", "a-b", "../a", "é", "a\n", "a__b")),
        *(({"name": x}, "already use") for x in ("m", "stdio", "Example")),
        ({"target": "fpga"}, "choose from host, linux-x86_64"),
        ({"target": "linux-aarch64", "cpu": "avx2"}, "choose from neon-i8mm"),
        ({"target": "web", "external_weights": True}, "--external-weights does not apply"),
        ({"target": "ios-arm64", "jni": True}, "--jni is for"),
        ({"threads": 0}, "from 1 to 64"),
        ({"photos": "nowhere.jpg"}, "no such file"),
    ],
)
def test_a_wrong_option_is_refused_and_writes_nothing(tmp_path, options, message):
    with pytest.raises(falconet.FalconetError, match=message):
        falconet.export(colour_model(), tmp_path / "app", **options)
    assert not contents(tmp_path)


def test_a_model_that_cannot_answer_and_a_file_for_a_folder_are_refused(tmp_path):
    with pytest.raises(falconet.FalconetError, match="does not say how to normalise"):
        falconet.export(colour_model(preprocessing=None), tmp_path)
    with pytest.raises(falconet.FalconetError, match="is a file"):
        falconet.export(colour_model(), write(tmp_path / "a.png") / "app")


def test_a_mismatch_fails_the_export_and_writes_nothing(tmp_path, monkeypatch):
    generate, other = library.generate, colour_model(winners=(1, 2, 0)).graph
    monkeypatch.setattr(library, "generate", lambda _, options: generate(other, options))
    with pytest.raises(falconet.ParityError, match=r"nothing was exported.*on photo 1"):
        falconet.export(colour_model(), tmp_path / "app", cpu="native")
    assert not contents(tmp_path)


def test_without_an_emulator_it_is_reported_as_not_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    export = falconet.export(colour_model(), tmp_path, target="linux-armv7")
    assert export.parity == "not run"
    assert "qemu-arm" in export.checks[0].reason
    assert (tmp_path / "libmodel.so").is_file()


def test_only_what_an_export_wrote_is_replaced(tmp_path):
    app = built(tmp_path / "app", README_md="mine", notes_txt="mine")
    with pytest.warns(UserWarning, match="README.falconet.md"):
        deliver(built(tmp_path / "one", README_md="1", example_c="1", model_h="1"), app)
    (app / "example.c").write_text("edited")
    with pytest.warns(UserWarning, match="is yours"):
        files = deliver(built(tmp_path / "two", README_md="2", example_c="2", model_h="2"), app)
    assert files == ["README.falconet.md", "example.falconet.c", "model.h"]
    assert {name: text for name, text in contents(app).items() if name[0] != "."} == {
        **{"README.md": b"mine", "notes.txt": b"mine", "example.c": b"edited"},
        **dict.fromkeys(files, b"2"),
    }
    (app / "model.h").write_text("edited")
    before = contents(app)
    with pytest.raises(falconet.FalconetError, match=r"model\.h is not as an earlier export left"):
        deliver(built(tmp_path / "three", libmodel_a="3", model_h="3"), app)
    assert contents(app) == before


def test_a_full_disk_leaves_nothing_half_written(tmp_path, monkeypatch):
    deliver(built(tmp_path / "one", a_h="1", b_h="1"), app := tmp_path / "app")
    before, copy = contents(app), shutil.copy

    def until_full(source, destination):
        if Path(source).name == "b.h":
            raise OSError(28, "No space left on device")
        copy(source, destination)

    monkeypatch.setattr(shutil, "copy", until_full)
    for folder in (app, tmp_path / "new" / "app"):
        with pytest.raises(OSError, match="No space"):
            deliver(built(tmp_path / "two", a_h="2", b_h="2"), folder)
    assert contents(app) == before
    assert not (tmp_path / "new").exists()
