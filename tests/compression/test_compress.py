"""`compress --max-size`, from photos on disk to a file that is checked."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.box_training import block_data
from support.detectors import single_shot, two_stage
from support.pictures import encode, scene, write
from support.shrinking import weighty
from support.toy_models import colour_model
from support.training import split_folders

import falconet
from falconet import BudgetError, FalconetError
from falconet.api.amounts import size_in_bytes
from falconet.api.workshop import open_workshop
from falconet.cli import main
from falconet.compression.retraining import _Clusters, retrain_pruned, tune_centroids
from falconet.compression.shared_layer import Shared
from falconet.compression.sharing import Sharing
from falconet.formats.falconet_file import write_model
from falconet.graph import reference
from falconet.graph.costs import mult_adds
from falconet.quantization.comparison import compare


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for seed in range(24):
        write(folder / f"{seed}.png", encode(scene(32, 40, seed)))
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "small.falconet"


def compress(model, data, output, **options):
    return falconet.compress(model, data, output, **{"epochs": 0, "threads": 1, **options})


def test_the_whole_file_fits_and_runs_without_torch(scenes, out):
    write_model(weighty(), source := out.with_name("big.falconet"))
    program = (
        "import sys, falconet; sys.modules['torch'] = None; from falconet.cli import main; "
        "sys.exit(main(sys.argv[1:5] + ['--max-size=12kB', '--epochs=0', '--json']) "
        "or falconet.load(sys.argv[5]).precision != 'int8')"
    )
    command = [sys.executable, "-c", program, "compress", source, scenes, f"-o{out}", out]
    report = json.loads(subprocess.check_output(command))
    assert 11_500 < report["after"]["file_bytes"] == out.stat().st_size <= 12_000
    assert report["before"]["file_bytes"] == source.stat().st_size
    assert report["before"]["mult_adds"] == report["after"]["mult_adds"] > 0
    assert report["after"]["latency_ms"] > 0
    assert (report["after"]["accuracy"], report["check"]["photos"]) == (None, 8)
    assert report["check"]["similarity"] > 0.99


def test_labels_give_accuracy_and_the_test_split_is_not_read(tmp_path, out, capsys, recwarn):
    write(split_folders(data := tmp_path / "data") / "test" / "red" / "0.png", b"no photo")
    write_model(colour_model(), source := tmp_path / "colours.falconet")
    assert not main(["compress", str(source), str(data), f"-o{out}", "--max-size=2kB"])
    printed = capsys.readouterr()
    rows = {line.split()[0]: line.split()[1:] for line in printed.out.splitlines()}
    assert rows["top-1"] == ["100.0%", "100.0%"]
    assert rows["bytes"] == [f"{x.stat().st_size:,}" for x in (source, out)]
    assert {"mult-adds", "ms,"} < rows.keys()
    assert "0.png" not in printed.err + "".join(str(each.message) for each in recwarn)


def test_labels_that_the_model_lacks_are_set_aside(tmp_path, out):
    with pytest.warns(UserWarning, match="without labels"):
        report = compress(weighty(), split_folders(tmp_path / "data"), out, max_size="20kB")
    assert report.accuracy_name is None


def test_a_detector_is_scored_by_its_boxes(tmp_path, out):
    spec, original = single_shot(), falconet.load(single_shot())
    boxes = {}
    for seed in range(12):
        write(path := tmp_path / "data" / f"{seed}.png", encode(scene(48, 32, seed)))
        found = original(path, top=5)
        boxes[path.name] = zip(found.label, found.xyxy.tolist(), strict=True)
    lines = [
        f"{name},48,32,{label},{','.join(map(str, box))}"
        for name, found in boxes.items()
        for label, box in found
    ]
    table = tmp_path / "data" / "labels.csv"
    table.write_text("\n".join(["filename,width,height,class,xmin,ymin,xmax,ymax", *lines]))
    report = compress(spec, table, out, max_size=5_500, max_points_lost=100)
    assert report.accuracy_name == "mAP"
    assert report.after.accuracy > 0.5 * report.before.accuracy > 0.1
    assert out.stat().st_size <= 5_500


def test_too_much_loss_fails_and_keeps_the_candidate(scenes, out, monkeypatch):
    monkeypatch.setattr("falconet.quantization.comparison.MIN_SIMILARITY", 0.99999)
    out.write_bytes(b"earlier")
    (first := out.with_name("small.candidate.falconet")).write_bytes(b"kept before")
    with pytest.raises(BudgetError, match=r"similarity is .* kept as .*candidate2") as failure:
        compress(weighty(), scenes, out, max_size=5_000, force=True)
    assert (out.read_bytes(), first.read_bytes()) == (b"earlier", b"kept before")
    assert falconet.load(failure.value.report.output).precision == "int8"


def test_lost_points_fail_the_command(tmp_path, out, capsys):
    data = split_folders(tmp_path / "data")
    shop = open_workshop(spec := colour_model(), data, threads=1)
    least = Sharing(spec, shop.inputs).least_bytes()
    write_model(spec, source := tmp_path / "colours.falconet")
    assert main(
        ["compress", str(source), str(data), f"-o{out}", f"--max-size={least}", "--epochs=0"]
    )
    printed = capsys.readouterr()
    assert "loses 66.7 points of top-1 (limit 2)" in printed.err
    assert "33.3%" in printed.out
    assert not out.exists()


@pytest.mark.parametrize(("size", "reason"), [(200, "description"), (1_200, "every weight pruned")])
def test_an_impossible_size_is_refused_before_training(size, reason, scenes, out):
    steps = []
    with pytest.raises(FalconetError, match=f"cannot fit {size:,} bytes, since .*{reason}"):
        compress(weighty(), scenes, out, max_size=size, epochs=1, on_step=steps.append)
    assert not any("Pruning" in step for step in steps)
    assert not list(out.parent.iterdir())


def test_an_existing_file_is_checked_first_and_needs_force(scenes, out):
    out.write_bytes(b"mine")
    with pytest.raises(FalconetError, match=r"exists.*--force"):
        compress("no such model", "no such data", out, max_size="1MB")
    assert out.read_bytes() == b"mine"
    compress(weighty(), scenes, out, max_size="1MB", force=True)
    with pytest.raises(FalconetError, match="is an input too"):
        compress(out, scenes, out, max_size="1MB", force=True)
    with pytest.raises(FalconetError, match="int8 already"):
        compress(out, scenes, out.with_name("b.falconet"), max_size="1MB")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speedup": 1}, "above 1"),
        ({"speedup": float("nan")}, "above 1"),
        ({"max_size": "1MB", "max_points_lost": -1}, "from 0 to 100"),
        ({"max_size": "1MB", "epochs": -1}, "epochs is -1"),
    ],
)
def test_bad_settings_are_named(options, message, out):
    with pytest.raises(FalconetError, match=message):
        compress(weighty(), "unread", out, **options)


def test_sizes_are_powers_of_ten():
    same = [
        "470kB",
        "470 KB",
        " 470k ",
        "0.47MB",
        ".47mb",
        "470000",
        "470,000 bytes",
        470_000,
        47e4,
    ]
    assert {size_in_bytes("size", each) for each in same} == {470_000}
    assert size_in_bytes("size", "2KiB") == 2048
    for bad in ("", "big", "1,5MB", "1,500MB", "470.5", "-1kB", "0", 0, -5, "1TB", float("inf")):
        with pytest.raises(FalconetError, match="such as 470kB"):
            size_in_bytes("size", bad)


@pytest.fixture(scope="module")
def to_train(scenes):
    shop = open_workshop(weighty(), scenes, epochs=6, threads=1)
    sharing = Sharing(shop.original, shop.inputs)
    return sharing, sharing.within(4_000), shop


def similarity(graph, shop):
    batch = np.concatenate(shop.inputs)
    theirs, ours = (reference.run(each, batch) for each in (shop.original.graph, graph))
    return compare(theirs, ours, [None] * len(batch)).similarity


def test_retraining_moves_only_the_weights_that_are_left(to_train):
    sharing, draft, shop = to_train
    before, after = sharing.pruned(draft), retrain_pruned(*to_train).graph
    for name, layer in draft.layers.items():
        assert not after[name].weights["weight"][layer.weight == 0].any()
    assert (after["wide"].weights["weight"] != before["wide"].weights["weight"]).any()
    assert similarity(after, shop) > 0.9


def test_tuning_mends_a_model_and_keeps_its_clusters(to_train, monkeypatch):
    sharing, draft, shop = to_train
    monkeypatch.setattr("falconet.compression.retraining._FOR_CENTROIDS", (0, 0, 0.02))
    wide = draft.layers["wide"]
    shrunk = replace(wide, weight=(wide.weight / 2).astype(np.int8), grain=wide.grain // 2)
    draft = replace(draft, layers={**draft.layers, "wide": shrunk})
    tuned = tune_centroids(sharing, draft, shop)
    pairs = np.unique([shrunk.weight.ravel(), tuned.layers["wide"].weight.ravel()], axis=1).T
    assert len(pairs) == len(np.unique(shrunk.weight))
    assert [0, 0] in pairs.tolist()
    before, after = (similarity(sharing.model(x).graph, shop) for x in (draft, tuned))
    assert after > before


def test_descent_finds_each_clusters_value():
    random = np.random.default_rng(0)
    levels, factors = random.integers(-2, 3, (6, 30)), random.uniform(0.5, 2, (6, 30))
    best = np.array([-19, -6, 0, 6, 19])[levels + 2]
    clusters = _Clusters(Shared((8 * levels).astype(np.int8), np.ones(6), 8), factors)
    weight = torch.tensor(8 * levels * factors, dtype=torch.float32)
    for _ in range(20):
        weight -= 0.5 * clusters.gradient(weight - torch.tensor(best * factors).float())
        clusters.tie(weight)
    np.testing.assert_array_equal(clusters.in_int8(weight.numpy()), best)


def test_training_never_leaves_a_worse_model(scenes, out):
    steps = []
    plain = compress(weighty(), scenes, out, max_size=7_000)
    trained = compress(
        weighty(), scenes, out, max_size=7_000, epochs=1, force=True, on_step=steps.append
    )
    assert {"Retraining the weights that are left", "Tuning the shared values"} < set(steps)
    assert out.stat().st_size <= 7_000
    worse, better = (x.check.similarity * x.check.answers_kept for x in (plain, trained))
    assert better >= worse


@pytest.mark.usefixtures("counted_time")
def test_both_budgets_combine_and_the_saved_file_is_timed(scenes, out, monkeypatch):
    clock = "falconet.api.compress.least_times"
    monkeypatch.setattr(clock, lambda graphs: [*map(mult_adds, graphs)])
    report = compress(weighty(), scenes, out, speedup=1.5, max_size="6kB")
    assert report.speedup == report.before.mult_adds / report.after.mult_adds >= 1.5
    assert out.stat().st_size <= 6_000

    monkeypatch.setattr(clock, lambda _: [9, 4, 5])
    with pytest.raises(
        BudgetError, match=r"\(limit 1,000\), and it is 1.25 times as fast"
    ) as missed:
        compress(weighty(), scenes, out, speedup=1.5, max_size="1kB", force=True)
    assert falconet.load(missed.value.report.output).precision == "int8"


def test_without_a_budget_the_result_is_plain_int8(scenes, out):
    assert compress(weighty(), scenes, out).speedup is None
    spec = falconet.load(out).spec
    assert (spec.precision, spec.compressed) == ("int8", False)


def test_a_two_stage_detector_is_shared_and_retrained(tmp_path, out):
    spec = replace(two_stage(), labels=("blue", "red", "green"))
    data = block_data(tmp_path / "data", (2,) * 8, (2,) * 3)
    report = compress(spec, data, out, max_size="3kB", epochs=1, max_points_lost=100)
    assert out.stat().st_size <= 3_000
    assert report.check.answers_kept > 0.5
    assert falconet.load(out).spec.detector == spec.detector
