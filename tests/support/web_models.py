"""Tiny models of each kind with awkward names, exported for the web."""

from dataclasses import replace

import numpy as np
from support.detectors import single_shot, two_stage
from support.toy_models import layout_model

from falconet.api.export import export
from falconet.quantization import quantize_graph, synthetic_calibration

AWKWARD = ('a"b\\c</script>é', "<img src=x onerror=alert(1)>", "\ufeff${x}`{{ y }}\u2028😀")
NAME = "</title><b>'\"\\ */ </script> é"
_KINDS = {"classifier": layout_model, "single_shot": single_shot, "two_stage": two_stage}
KINDS = tuple(_KINDS)


def awkward_model(kind, precision="int8"):
    spec = _KINDS[kind]()
    graph = spec.graph
    if precision == "int8":
        graph = quantize_graph(graph, synthetic_calibration(graph))
    return replace(spec, name=NAME, graph=graph, labels=(*AWKWARD, *spec.labels[len(AWKWARD) :]))


def export_for_web(spec, folder, **options):
    return export(spec, folder, target="web", **options)


def rgba(pixels):
    """The argument of `predict` as JSON, with `data` still a list."""
    height, width, channels = pixels.shape
    alpha = np.full((height, width, 4 - channels), 255, np.uint8)
    return {"data": np.dstack([pixels, alpha]).ravel().tolist(), "width": width, "height": height}
