"""Top-1 on the labelled test photos, so that speed is not bought with wrong answers."""

from benchmarks.networks import Network, find_data
from benchmarks.results import Row
from benchmarks.suites.suite import Findings, Settings
from falconet.api.evaluate import evaluate
from falconet.evaluation.records import Evaluation
from falconet.graph import ModelSpec

# ONNX Runtime's float32 results on the same photos, in percent.
EXPECTED = {"mobilenet_v2": 88.2, "mobilenet_v3_small": 79.8}


def _percent(spec: ModelSpec) -> float:
    found = evaluate(spec, find_data("imagenet/val"))
    assert isinstance(found, Evaluation)
    return 100 * found.top1


def top1(network: Network, settings: Settings) -> Findings:
    plain, small = _percent(network.spec("float32")), _percent(network.spec("int8"))
    for precision, score, baseline, margin in (
        ("float32", plain, EXPECTED[network.name], 0.6),
        ("int8", small, plain, 1.0),
    ):
        met = round(abs(score - baseline), 6) <= margin
        target = f"within {margin} of {baseline:.1f}%"
        yield Row(f"top-1, {precision}", network.name, score, f"{score:.1f}%", target, met)
