import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from PIL import Image
from support.pictures import encode, scene, write
from support.toy_models import colour_model

from falconet.cli import main, output
from falconet.formats.falconet_file import write_model

FALCONET = [sys.executable, "-m", "falconet"]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    write_model(colour_model(), tmp_path / "m.falconet")
    for label, colour in {"red": "red", "green": "lime", "blue": "blue"}.items():
        write(tmp_path / f"photos/{label}/1.jpg", colour)


@pytest.fixture
def falconet(capsys):
    def run(*arguments):
        status = main(arguments)
        out, err = capsys.readouterr()
        return status, out.splitlines(), err.splitlines()

    return run


def test_predict_prints_a_json_line_an_image(falconet):
    status, out, err = falconet("predict", "m.falconet", "photos", "--json", "--top", "2")
    records = [json.loads(line) for line in out]
    assert (status, err) == (0, [])
    assert [record["label"][0] for record in records] == ["blue", "green", "red"]
    assert records[0] == {
        "source": "photos/blue/1.jpg",
        "class_id": [2, 0],
        "label": ["blue", "red"],
        "confidence": pytest.approx([1, 0], abs=0.01),
    }


def test_predict_prints_for_people(falconet):
    result = falconet("predict", "m.falconet", "photos/r*/*.jpg", "--conf", "0.5")
    assert result == (0, ["photos/red/1.jpg", "  100.0%  red"], [])


def test_bad_files_are_named_and_the_rest_answered(falconet):
    write(Path("photos/green/0.jpg"), encode(scene(200, 200), "JPEG")[:1500])
    write(Path("photos/green/notes.txt"), b"not a photo")
    status, out, err = falconet("predict", "m.falconet", "gone.jpg", "photos", "--json")
    assert (status, len(out)) == (1, 3)
    assert [line.split(": ")[1] for line in err] == ["gone.jpg", "photos/green/0.jpg"]
    status, out, err = falconet("eval", "m.falconet", "photos", "--json")
    assert (status, json.loads(out[0])["images"], len(err)) == (1, 3, 1)


def test_save_keeps_inputs_and_equal_names_apart(falconet):
    before = {path: path.read_bytes() for path in Path("photos").rglob("*.jpg")}
    assert falconet("predict", "m.falconet", "photos", "--save", "photos/red")[0] == 0
    assert {path: path.read_bytes() for path in before} == before
    for name, channel in {"1-2.jpg": 2, "1-3.jpg": 1, "1-4.jpg": 0}.items():
        with Image.open(f"photos/red/{name}") as drawing:
            assert drawing.getpixel((300, 250))[channel] > 250


def test_names_and_labels_stay_text(falconet):
    label = '\x1b[2J[bold]a"b\\c</script>é\n'
    write_model(colour_model([label, "g", "b"]), Path("m.falconet"))
    name = "odd/" + os.fsdecode(b"\x1b]0;x\x07[red]\xff\n.png")
    write(Path(name), "red"), write(Path("odd/\x1b[31m.png"), b"junk")
    _, out, err = falconet("predict", "m.falconet", "odd", "--top", "1")
    assert out == [
        r"odd/\x1b]0;x\x07[red]\udcff\n.png",
        r'  100.0%  \x1b[2J[bold]a"b\c</script>é\n',
    ]
    assert err == [r"error: odd/\x1b[31m.png: not an image, or a damaged one"]
    record = json.loads(falconet("predict", "m.falconet", name, "--json")[1][0])
    assert (record["source"], record["label"][0]) == (name, label)


def test_tables_align_wide_characters_and_numbers(capsys):
    output.print_table(["name", "size"], [["猫\t", "1.5 MB"], ["[b]x", "12 kB"]])
    assert capsys.readouterr().out == "name    size\n猫\\t  1.5 MB\n[b]x   12 kB\n"


def test_eval(falconet):
    write(Path("photos/red/2.jpg"), "blue")
    status, out, _ = falconet("eval", "m.falconet", "photos", "--json")
    record = json.loads("".join(out))
    assert (status, record["images"], record["top1"], record["top5"]) == (0, 4, 0.75, 1)
    assert "  top-1  75.0%" in falconet("eval", "m.falconet", "photos")[1]


def test_eval_reports_on_a_csv_and_check_counts_it(falconet):
    Path("l.csv").write_text("file;labels\nphotos/red/1.jpg;red|blue\nphotos/blue/1.jpg;blue\n")
    status, out, _ = falconet("eval", "m.falconet", "l.csv", "--report", "r.html")
    assert (status, out[1], out[-1]) == (0, "  mAP   100.0%", "Wrote r.html")
    assert json.loads(falconet("eval", "m.falconet", "l.csv", "--json")[1][0])["map"] == 1
    assert falconet("check", "l.csv")[1][0] == "l.csv: 2 photos, 2 labels, several to a photo"


def test_check(falconet):
    write(Path("photos/red/cut.jpg"), b"\xff\xd8\xff")
    status, out, _ = falconet("check", "photos")
    assert (status, out[0]) == (0, "photos: 3 photos, 3 classes")
    assert out[-2:] == ["unreadable: 1", "  photos/red/cut.jpg: not an image, or a damaged one"]
    record = json.loads(falconet("check", "photos", "--json")[1][0])
    assert record["splits"][0]["classes"] == {"blue": 1, "green": 1, "red": 1}


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line_on_stderr(falconet):
    write(Path("photos/loose.jpg"))
    status, out, err = falconet("eval", "m.falconet", "photos", "--json")
    assert (status, len(out), len(err)) == (0, 1, 1)
    assert err[0].startswith("warning: photos without a label")


def test_bench(falconet):
    zoo = ["mobilenet_v1", "--no-weights", "--width", "0.25", "--imgsz", "32x64"]
    status, out, _ = falconet("bench", *zoo, "--threads", "1", "--seconds", "0.01", "--json")
    record = json.loads("".join(out))
    assert (status, record["threads"], record["input_shape"]) == (0, 1, [3, 32, 64])
    assert record["latency_ms"] > 0
    assert " ms, the median of " in falconet("bench", "m.falconet", "--seconds", "0.01")[1][1]


def test_models(falconet):
    records = {record["name"]: record for record in json.loads(falconet("models", "--json")[1][0])}
    assert records["mobilenet_v2"]["parameters"] == 3_504_872
    rows = {line.split()[0]: line.split() for line in falconet("models")[1] if line}
    assert rows["mobilenet_v2"][1:6] == ["224", "3,504,872", "301", "14.0", "MB"]
    assert rows["zfnet"][-2:] == ["no", "weights"]


@pytest.mark.parametrize("guard", [[], ["--no-guard"]])
def test_quantize_then_predict(falconet, guard):
    for seed in range(60):
        write(Path(f"loose/{seed}.png"), encode(scene(seed=seed)))
    command = ["quantize", "m.falconet", "loose", "-o", "q.falconet", *guard]
    status, out, err = falconet(*command, "--json")
    assert (status, err, json.loads("".join(out))["check"] is None) == (0, [], bool(guard))
    assert falconet(*command)[1][0].startswith("q.falconet: int8")
    record = json.loads(falconet("eval", "q.falconet", "photos", "--json")[1][0])
    assert (record["precision"], record["top1"]) == ("int8", 1)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predcit", "No such command"),
        ("predict m.falconet", "Missing argument 'SOURCE...'"),
        ("predict m.falconet photos --nope", "No such option"),
        ("predict m.falconet photos --precision int4", "'int4' is not one of"),
        ("predict m.falconet photos --imgsz big", "expected N or HEIGHTxWIDTH"),
        ("predict m.falconet photos --top 0", "top must be 1 or more"),
        ("predict m.falconet photos --conf 50", "from 0 to 1"),
        ("predict m.falconet photos --threads 0", "threads"),
        ("predict m.falconet photos --target z80", "z80"),
        ("predict m.falconet photos --save m.falconet", "is a file"),
        ("predict m.falconet photos --save m.falconet/out", "m.falconet/out: Not a directory"),
        ("predict m.falconet gone.jpg", "gone.jpg: no such file"),
        ("predict mobilenet_v9 photos", "mobilenet_v9"),
        ("predict gone.falconet photos", "gone.falconet"),
        ("predict photos/red/1.jpg photos", "photos/red/1.jpg"),
        ("predict mobilenet_v3_small photos --no-weights", "no trained weights"),
        ("eval m.falconet gone", "gone: no such folder"),
        ("eval m.falconet photos/red", "has no labels"),
        ("eval m.falconet photos --split test", "no split named 'test'"),
        ("eval m.falconet .", "match no class"),
        ("eval m.falconet photos --report m.falconet", "ends in .html"),
        ("check gone", "gone: no such folder"),
        ("check photos --threads 0", "threads"),
        ("quantize m.falconet photos", "Missing option '-o'"),
        ("quantize m.falconet gone -o q.falconet", "gone: no such"),
        ("bench m.falconet --seconds nan", "seconds must be"),
        ("bench mobilenet_v2 --no-weights --width -1", "width"),
    ],
)
def test_a_mistake_is_one_line(falconet, command, message):
    status, out, err = falconet(*command.split())
    assert (status != 0, out, len(err)) == (True, [], 1)
    assert message in err[0]


def test_help_and_version(falconet):
    status, out, _ = falconet()
    assert status == 0
    commands = {"predict", "check", "eval", "quantize", "bench", "models", "inspect", "convert"}
    assert commands <= {line.split()[0] for line in out if line}
    assert falconet("--version")[1][0].startswith("falconet 0.")


def start_a_long_run(**streams):
    command = [*FALCONET, "predict", "m.falconet", *["photos"] * 3000, "--json"]
    return subprocess.Popen(
        command, **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    )


def test_a_closed_pipe_ends_the_run_quietly():
    with start_a_long_run() as process:
        assert json.loads(process.stdout.readline())["label"][0] == "blue"
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 1)


def test_ctrl_c_ends_the_run_quietly():
    # A shell's background jobs ignore the signal, and their children would inherit that.
    with start_a_long_run(
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1].strip(), process.returncode) == (b"", 130)


def test_a_full_disk_is_one_line():
    with Path("/dev/full").open("w") as full, start_a_long_run(stdout=full) as process:
        assert process.stderr.read() == b"error: No space left on device\n"
        assert process.wait(60) == 1


def test_the_bar_goes_to_a_terminal_and_leaves_stdout_clean(falconet, monkeypatch):
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as stderr, monkeypatch.context() as patch:
        patch.setenv("TERM", "xterm")
        patch.setattr(output, "_QUIET_SECONDS", -1)
        patch.setattr(sys, "stderr", stderr)
        _, out, _ = falconet("predict", "m.falconet", "photos", "--json")
    drawn = b""
    with os.fdopen(screen, "rb", buffering=0) as reader, suppress(OSError):
        while chunk := reader.read(4096):
            drawn += chunk
    assert b"Predicting" in drawn
    assert b"3/3" in drawn
    assert [json.loads(line)["label"][0] for line in out] == ["blue", "green", "red"]


def test_a_warm_predict_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *FALCONET[1:], "predict", "m.falconet", "photos"]
    for _ in ("cold", "warm"):
        log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "onnx", "rich", "huggingface_hub", "PIL.ImageFont"}
