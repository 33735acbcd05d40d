"""Top-1 on the labelled test photos, so that speed is not bought with wrong answers."""

from benchmarks.networks import Network, find_data
from benchmarks.results import Row
from benchmarks.suites.suite import Findings, Settings
from falconet.api.evaluate import evaluate

# ONNX Runtime's float32 results on the same photos, in percent.
EXPECTED = {"mobilenet_v2": 88.2, "mobilenet_v3_small": 79.8}


def top1(network: Network, settings: Settings) -> Findings:
    photos = find_data("imagenet/val")
    plain = 100 * evaluate(network.spec("float32"), photos).top1
    small = 100 * evaluate(network.spec("int8"), photos).top1
    for precision, score, baseline, margin in (
        ("float32", plain, EXPECTED[network.name], 0.6),
        ("int8", small, plain, 1.0),
    ):
        met = round(abs(score - baseline), 6) <= margin
        target = f"within {margin} of {baseline:.1f}%"
        yield Row(f"top-1, {precision}", network.name, score, f"{score:.1f}%", target, met)
