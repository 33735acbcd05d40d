"""The last step of shrinking: int8, with quantisation-aware fine-tuning where that is needed."""

import math
from dataclasses import replace

from falconet.compression.material import Workshop
from falconet.compression.simulation import Simulation
from falconet.compression.tuning import fine_tune
from falconet.graph import ModelSpec
from falconet.quantization import quantize_graph
from falconet.quantization.comparison import Comparison
from falconet.quantization.precision import int8_rungs
from falconet.quantization.study import Study
from falconet.runtime.model import Model

_RATE = 1e-3
_PIXELS_TO_ADAPT, _MOST_EPOCHS = 1.5e8, 20


def to_int8(spec: ModelSpec, shop: Workshop, max_points_lost: float) -> ModelSpec:
    """Plain int8 or, if that loses too much, the better of it and a fine-tuned one."""
    shop.on_step("Quantising")
    plain = plain_int8(spec, shop)
    before = shop.judge(Model(plain, threads=shop.threads))
    if shop.epochs == 0 or not _loses_too_much(before, max_points_lost):
        return plain
    shop.on_step("Fine-tuning in int8")
    views = _PIXELS_TO_ADAPT / math.prod(spec.graph.input_shape[1:])
    tuned = tune_int8(plain, shop, round(min(views, _MOST_EPOCHS * len(shop.photos.samples))))
    after = shop.judge(Model(tuned, threads=shop.threads))
    return tuned if _merit(after) > _merit(before) else plain


def plain_int8(spec: ModelSpec, shop: Workshop) -> ModelSpec:
    """No layer of a pruned model takes a shorter chain than the original's, so timings hold."""
    calibration = shop.calibration
    if spec is not shop.original:
        study = Study(spec.graph, shop.inputs, spec.preprocessing, detector=spec.detector)
        ladders = study.expected_ladders()
        rungs = dict(int8_rungs(ladders))
        for name, ladder in ladders.items():
            least = calibration.chains.get(name, 0)
            if (rungs[name].chain or 0) < least:
                long_enough = [rung for rung in ladder if (rung.chain or 0) >= least]
                rungs[name] = long_enough[-1] if long_enough else ladder[0]
        calibration = study.calibration(rungs)
    return replace(spec, graph=quantize_graph(spec.graph, calibration, spec.preprocessing))


def tune_int8(spec: ModelSpec, shop: Workshop, views: int) -> ModelSpec:
    """An int8 model with other weights and biases, but the same scales and the same speed."""
    simulation = Simulation(spec.graph)
    twin = fine_tune(
        replace(spec, graph=simulation.twin),
        shop,
        views=views,
        learning_rate=_RATE,
        constrain=simulation.constrain,
        stand_ins=simulation.stand_ins,
        freeze=False,
    )
    return replace(spec, graph=simulation.rounded(twin.graph))


def _loses_too_much(comparison: Comparison, max_points_lost: float) -> bool:
    if comparison.points_lost is None:
        return comparison.shortfall() is not None
    return comparison.points_lost > max_points_lost + 1e-9


def _merit(comparison: Comparison) -> tuple[float, bool, float]:
    return -(comparison.points_lost or 0), comparison.shortfall() is None, comparison.similarity
