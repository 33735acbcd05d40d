"""The web export's files, and its module under Node."""

import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from support.pictures import scene
from support.toy_models import colour_model
from support.wasm import node
from support.web_models import KINDS, NAME, awkward_model, export_for_web, rgba

from falconet.deploy import web
from falconet.deploy.parity import ParityError
from falconet.errors import FalconetError
from falconet.graph import SIGMOID, Builder
from falconet.runtime.model import Model

_PRELUDE = """
import { readFileSync } from "node:fs";
const { module, given } = JSON.parse(readFileSync(0, "utf8"));
const { load } = await import(module);
const photo = ({ data, ...size }) => ({ data: new Uint8ClampedArray(data), ...size });
const failure = (promise) => promise.then(() => "no error", String);
"""


def in_node(module, body, given=None):
    """What the body of an async function returns. It has `load`, `given`, `photo` and `failure`."""
    script = f"{_PRELUDE}console.log(JSON.stringify(await (async () => {{ {body} }})()));"
    done = subprocess.run(
        [node(), "--input-type=module", "-e", script],
        input=json.dumps({"module": module.as_uri(), "given": given}).encode(),
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def predictions(module, calls):
    body = """const model = await load();
        return Promise.all(given.map(([x, options]) => model.predict(photo(x), options)))"""
    return in_node(module, body, [(rgba(pixels), options) for pixels, options in calls])


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    spec, folder = awkward_model("classifier"), tmp_path_factory.mktemp("web") / "a #1 %é"
    export_for_web(spec, folder)
    return Model(spec, threads=1), folder / "model.mjs"


@pytest.mark.parametrize("precision", ["int8", "float32"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_answers_as_python_does(kind, precision, tmp_path):
    node()
    spec = awkward_model(kind, precision)
    report = export_for_web(spec, tmp_path)
    assert set(report.files) == {"index.html", *(f"model.{x}" for x in web.SUFFIXES)}
    (check,) = report.checks
    assert (report.parity, check.photos) == ("passed", 3)
    assert check.answers >= 15
    if precision == "int8":
        assert check.identical
        model = Model(spec, threads=1)
        options = [
            {},
            {"top": 2},
            {"top": 10**12},
            {"conf": 0.2},
            {"conf": 0, "top": 7},
            {"conf": 1},
        ]
        calls = [(scene(seed=seed), x) for seed, x in enumerate(options)]
        expected = [model(pixels, **x).to_dict() for pixels, x in calls]
        assert predictions(tmp_path / "model.mjs", calls) == expected


def test_a_multi_label_model_gives_all_that_apply(tmp_path):

    net = Builder((3, 16, 16), seed=2)
    graph = net.build(net.activate(net.linear(net.input, 30), SIGMOID))
    spec = replace(colour_model(), graph=graph, labels=tuple(map(str, range(30))))
    export_for_web(spec, tmp_path)
    (result,) = predictions(tmp_path / "model.mjs", [(scene(), {})])
    assert result["label"] == Model(spec, threads=1)(scene()).label
    assert len(result["label"]) > 5


def test_photos_of_any_size_and_transparency_answer_as_in_python(classifier):
    model, module = classifier
    photos = [scene(*size) for size in ((1, 1), (2, 3), (700, 5), (3, 900), (301, 200), (17, 16))]
    noise = np.random.default_rng(0).integers(0, 256, (44, 60), np.uint8)
    photos += [np.dstack([scene(), alpha]) for alpha in (noise, noise * 0, noise // 128 * 255)]
    assert predictions(module, [(x, {}) for x in photos]) == [model(x).to_dict() for x in photos]


def test_the_name_and_labels_arrive_as_text(classifier):
    model, module = classifier
    assert in_node(module, "return load()") == {
        "name": NAME,
        "task": "classify",
        "precision": "int8",
        "width": 16,
        "height": 16,
        "labels": list(model.labels),
    }


def test_memory_stays_flat_and_the_callers_pixels_untouched(classifier):
    body = """
        let memory;
        const { instantiate } = WebAssembly;
        WebAssembly.instantiate = async (bytes) => {
          const made = await instantiate(bytes);
          memory = made.instance.exports.memory;
          return made;
        };
        const model = await load(), sizes = new Set(), data = Buffer.alloc(48e6 + 1, 7).subarray(1);
        const small = () => model.predict({ data: data.subarray(0, 400), width: 10, height: 10 });
        const first = await small();
        await model.predict({ data, width: 4000, height: 3000 });
        for (let side = 1; side < 300; side++) {
          await model.predict({ data: data.subarray(0, 40 * side), width: side, height: 10 });
          sizes.add(memory.buffer.byteLength);
        }
        return [[...sizes], first, await small(), data.subarray(0, 400).every((x) => x === 7)];"""
    (size,), first, last, untouched = in_node(classifier[1], body)
    assert size < 52e6
    assert first == last
    assert untouched


def test_bad_arguments_are_named_and_the_model_still_answers(classifier):
    calls = {
        "": "TypeError: predict takes { data, width, height }",
        "'cat.jpg'": 'ImageData, not "cat.jpg"',
        "{ ...good, data: [0, 0, 0, 0] }": "Uint8ClampedArray, not Array",
        "{ ...good, data: new Float32Array(4) }": "not Float32Array",
        "{ ...good, data: new Uint8Array(3) }": "1x1 RGBA pixels are 4 bytes, but data has 3",
        "{ ...good, width: 0 }": "RangeError: width must be a whole number from 1 to 32768, not 0",
        "{ ...good, height: '1' }": 'height must be a whole number from 1 to 32768, not "1"',
        "{ ...good, height: 1.5 }": "not 1.5",
        "{ data: good.data }": "width must be a whole number from 1 to 32768, not undefined",
        "{ ...good, width: 30000, height: 30000 }": "250000000 pixels at most, not 30000x30000",
        "good, { conf: 25 }": "conf must be a number from 0 to 1, not 25",
        "good, { conf: NaN }": "not NaN",
        "good, { top: 0 }": "top must be a whole number from 1 up, not 0",
        "good, { threshold: 0.5 }": 'options { conf, top, outputs }, not "threshold"',
        "good, 0.5": "not 0.5",
        "good": "no error",
    }
    tries = ", ".join(f"await failure(model.predict({call}))" for call in calls)
    body = f"const model = await load(), good = photo(given); return [{tries}];"
    failures = in_node(classifier[1], body, rgba(scene(1, 1)))
    for failure, expected in zip(failures, calls.values(), strict=True):
        assert expected in failure


def test_files_load_from_elsewhere_and_wrong_ones_are_refused(classifier, tmp_path):
    export_for_web(colour_model(), tmp_path, name="colours")
    assert "colours.mjs" in (tmp_path / "index.html").read_text(encoding="utf-8")
    body = """
        const [weights, wasm] = given.slice(0, 2).map((path) => readFileSync(path));
        const flipped = weights.map((byte, index) => byte ^ (index === weights.length >> 1));
        return Promise.all([
          { weights: given[0], wasm: new Uint8Array(wasm).buffer }, { weights },
          { weights: flipped }, { weights: weights.subarray(0, 99) }, { weights: given[2] },
          { wasm: weights }, { wasm: 7 }, "folder",
        ].map((files) => failure(load(files))));"""
    module = classifier[1]
    paths = [*map(module.with_suffix, (".weights", ".wasm")), tmp_path / "colours.weights"]
    expected = [
        *("no error", "no error", "is damaged", "cut short", "exported for other code"),
        *("model.wasm is damaged", "a URL, a path or bytes, not 7", "{ wasm, weights }"),
    ]
    for failure, part in zip(in_node(module, body, [*map(str, paths)]), expected, strict=True):
        assert part in failure


def test_the_bundle_asks_nothing_of_the_outside(classifier):
    folder = classifier[1].parent
    for name in ("index.html", "model.mjs"):
        assert not re.search(r"\w://", (folder / name).read_text(encoding="utf-8"))
    body = "return WebAssembly.Module.imports(new WebAssembly.Module(readFileSync(given)))"
    assert in_node(classifier[1], body, str(folder / "model.wasm")) == []


def test_without_node_the_check_is_reported_as_not_run(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    report = export_for_web(colour_model(), tmp_path)
    assert (report.parity, report.checks[0].reason) == ("not run", "Node.js is not installed")
    assert (tmp_path / "model.wasm").exists()


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("floats[row + 1]", "floats[row + 1] / 2", "does not answer as Python does"),
        ("pixels.set(data)", "pixels.set(data, 1)", "under Node failed: RangeError"),
    ],
)
def test_a_wrong_bundle_is_not_exported(right, wrong, message, tmp_path, monkeypatch):
    def render(template, path, /, write=web.render, **values):
        write(template, path, **values)
        path.write_bytes(path.read_bytes().replace(right.encode(), wrong.encode()))

    node()
    monkeypatch.setattr(web, "render", render)
    with pytest.raises(ParityError, match=message):
        export_for_web(colour_model(), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_options_of_other_targets_are_refused(tmp_path):
    with pytest.raises(FalconetError, match="--threads does not apply to the target web"):
        export_for_web(colour_model(), tmp_path, threads=2)
