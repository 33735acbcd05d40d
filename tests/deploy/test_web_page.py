"""The web export's page, in headless Chromium."""

import base64
import io

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.browser import chromium, serving, write_film
from support.pictures import encode, scene
from support.toy_models import colour_model
from support.web_models import AWKWARD, KINDS, NAME, awkward_model, export_for_web, rgba

from falconet.runtime.model import Model

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder of bundles, each in a subfolder, and its address."""
    folder = tmp_path_factory.mktemp("site")
    for kind in KINDS:
        export_for_web(awkward_model(kind), folder / "apps" / kind)
    export_for_web(colour_model(), folder / "apps" / "colours", name="hues")
    with serving(folder) as address:
        yield folder / "apps", f"{address}/apps"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    red, blue = (np.full((48, 64, 3), x, np.uint8) for x in ((250, 0, 0), (0, 0, 250)))
    with chromium(
        write_film(tmp_path_factory.mktemp("camera") / "film.y4m", [red, blue])
    ) as opened:
        yield opened


@pytest.fixture
def page(browser, site):
    """A page that must neither raise an error nor ask for anything outside the site."""
    faults, inside = [], (site[1], "blob:", "data:", site[0].as_uri())
    with browser.new_context() as context:
        context.on("request", lambda x: x.url.startswith(inside) or faults.append(x.url))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        yield page
    assert not faults


def visit(page, site, name):
    page.goto(f"{site[1]}/{name}/")
    expect(page.locator("#choose")).to_be_enabled()


def choose(page, contents, name="photo.png"):
    with page.expect_file_chooser() as chooser:
        page.click("#choose")
    chooser.value.set_files({"name": name, "mimeType": "image/png", "buffer": contents})


def listed(page):
    return page.locator("#answers li").evaluate_all(
        "items => items.map((x) => [...x.children].map((part) => part.textContent))"
    )


def as_listed(result):
    shares = (f"{int(100 * x + 0.5)}%" for x in result.confidence.tolist())
    return [list(pair) for pair in zip(result.label, shares, strict=True)]


def drawn(page):
    address = page.locator("#picture").evaluate("canvas => canvas.toDataURL()")
    return Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("RGB")


@pytest.mark.parametrize("kind", KINDS)
def test_int8_outputs_and_answers_are_identical_to_pythons(page, site, kind):
    visit(page, site, kind)
    script = """async ({ data, width, height }) => {
      const text = await (await fetch("model.mjs")).text();
      const source = new Blob([text], { type: "text/javascript" });
      const { load } = await import(URL.createObjectURL(source));
      const model = await load({ wasm: "model.wasm", weights: "model.weights" });
      const photo = new ImageData(new Uint8ClampedArray(data), width, height);
      const { outputs, ...result } = await model.predict(photo, { conf: 0.01, outputs: true });
      return [result, outputs.map((values) => [...values])];
    }"""
    result, outputs = page.evaluate(script, rgba(scene()))
    model = Model(awkward_model(kind), threads=1)
    assert result == model(scene(), conf=0.01).to_dict()
    assert len(result["label"]) >= 3
    assert outputs == [x.ravel().tolist() for x in model.run(model.preprocess(scene()))]


def test_a_dropped_photo_is_classified_and_names_stay_text(page, site):
    visit(page, site, "classifier")
    assert page.title() == page.locator("h1").text_content() == NAME
    model, seen = Model(awkward_model("classifier"), threads=1), set()
    for seed in range(4):
        pixels = scene(60 + seed, seed=seed)
        if seed % 2:
            pixels = np.dstack([pixels, (pixels[..., 0] > 128) * np.uint8(255)])
        files = page.evaluate_handle(
            """(bytes) => {
              const files = new DataTransfer();
              files.items.add(new File([new Uint8Array(bytes)], "photo.png"));
              return files;
            }""",
            list(encode(pixels)),
        )
        page.dispatch_event("#stage", "drop", {"dataTransfer": files})
        expect(page.locator("#status")).to_have_text(f"{60 + seed} \xd7 44 pixels")
        assert listed(page) == as_listed(model(pixels))
        seen |= set(model(pixels).label)
    assert seen >= set(AWKWARD)
    assert not page.locator("body img, h1 b").count()
    assert page.locator("#time").text_content().endswith(" ms")


def test_boxes_are_drawn_where_they_lie_and_follow_the_slider(page, site):
    visit(page, site, "single_shot")
    model, pixels = Model(awkward_model("single_shot"), threads=1), scene(300, 200)
    choose(page, encode(pixels))
    expect(page.locator("#status")).to_contain_text("objects in 300")
    assert listed(page) == as_listed(model(pixels))

    best = model(pixels).confidence[0]
    page.locator("#conf").fill(str(least := int(100 * best)))
    found = model(pixels, conf=least / 100)
    assert listed(page) == as_listed(found)
    with_boxes = np.array(drawn(page))
    page.locator("#conf").evaluate("x => { x.max = 101; x.value = 101; x.oninput(); }")
    assert not listed(page)
    changed = (with_boxes != np.array(drawn(page))).any(axis=2)
    left, top, right, bottom = (found.xyxy[0] * (len(changed) - 1) / 200).astype(int)
    assert changed[top:bottom, [left, right]].all()
    assert changed.mean() < 0.2


def test_photos_come_out_upright_in_every_exif_orientation(page, site):
    visit(page, site, "colours")
    for orientation in range(1, 9):
        (exif := Image.Exif())[0x0112] = orientation
        contents = encode(scene(120 + orientation, 80), "JPEG", exif=exif, quality=95)
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(contents)))
        choose(page, contents, "photo.jpg")
        expect(page.locator("#status")).to_have_text("{} \xd7 {} pixels".format(*upright.size))
        # The caption lies at the bottom.
        error = np.array(drawn(page).resize(upright.size), int) - np.array(upright)
        assert abs(error[:60]).mean() < 2


def test_a_file_that_is_no_photo_is_named_and_the_page_goes_on(page, site):
    visit(page, site, "colours")
    choose(page, b"not a photo", "<b>notes.png")
    expect(page.locator("#error")).to_contain_text("<b>notes.png: this browser cannot open it")
    choose(page, encode(Image.new("RGB", (1, 1), "green")))
    expect(page.locator("#answers bdi").first).to_have_text("green")
    expect(page.locator("#error")).to_be_hidden()


def test_the_camera_is_followed_live_until_it_is_stopped(page, site):
    page.context.grant_permissions(["camera"])
    page.add_init_script("""{
      const { mediaDevices } = navigator, open = mediaDevices.getUserMedia.bind(mediaDevices);
      mediaDevices.getUserMedia = async (wanted) => (window.camera = await open(wanted));
    }""")
    visit(page, site, "colours")
    page.get_by_text("Start camera").click()
    for colour in ("red", "blue", "red"):
        script = "x => document.querySelector('#answers bdi')?.textContent === x"
        page.wait_for_function(script, arg=colour)
    assert page.locator("#time").text_content().endswith(" ms")
    page.get_by_text("Stop camera").click()
    assert not page.evaluate("window.camera.active")

    page.get_by_text("Start camera").click()
    page.wait_for_function("window.camera.active")
    choose(page, encode(Image.new("RGB", (9, 9), "green")))
    expect(page.locator("#answers bdi").first).to_have_text("green")
    assert not page.evaluate("window.camera.active")


def test_a_refused_camera_is_explained(page, site):
    page.context.grant_permissions([])
    visit(page, site, "colours")
    page.get_by_text("Start camera").click()
    expect(page.locator("#error")).to_contain_text("The camera cannot be used")
    expect(page.locator("#camera")).to_have_text("Start camera")


def test_a_page_that_cannot_load_its_model_says_why(page, site):
    page.goto((site[0] / "colours" / "index.html").as_uri())
    expect(page.locator("#error")).to_contain_text("python -m http.server")
    (bare := site[0] / "bare").mkdir(exist_ok=True)
    for name in ("index.html", "hues.mjs", "hues.wasm"):
        (bare / name).write_bytes((site[0] / "colours" / name).read_bytes())
    page.goto(f"{site[1]}/bare/")
    expect(page.locator("#error")).to_contain_text("hues.weights gave HTTP status 404")


def test_the_page_fits_a_phone(page, site):
    page.set_viewport_size({"width": 340, "height": 700})
    visit(page, site, "single_shot")
    choose(page, encode(scene(900, 300)))
    expect(page.locator("#picture")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 340
