"""Deep Compression (arXiv 1510.00149): the most accurate model that fits a number of bytes."""

import warnings
from dataclasses import dataclass, replace

from falconet.compression.material import Workshop
from falconet.compression.sharing import Draft, Sharing
from falconet.errors import FalconetError
from falconet.formats.falconet_compressed import description_bytes
from falconet.formats.falconet_file import file_bytes
from falconet.graph import ModelSpec
from falconet.graph.passes import for_inference
from falconet.quantization.comparison import Comparison
from falconet.runtime.model import Model

# A model this near the original has too little to gain from training.
_NEAR, _FEW_POINTS = 0.96, 0.3


@dataclass(frozen=True)
class _Attempt:
    sharing: Sharing
    draft: Draft
    fits: bool
    check: Comparison

    @property
    def merit(self) -> tuple[float, ...]:
        check = self.check
        faithful = check.similarity * (1 if check.answers_kept is None else check.answers_kept)
        return self.fits, -(check.points_lost or 0), faithful

    @property
    def is_near(self) -> bool:
        fits, points, faithful = self.merit
        return bool(fits) and -points <= _FEW_POINTS and faithful >= _NEAR


def check_room(spec: ModelSpec, most_bytes: int) -> None:
    """Refuse a size that is out of reach however many channels go. This needs no photos."""
    if (least := description_bytes(replace(spec, graph=for_inference(spec.graph)))) > most_bytes:
        raise _impossible(spec, most_bytes, f"its description and labels take {least:,}")


def share_weights(
    spec: ModelSpec, shop: Workshop, most_bytes: int, keeps_speed: bool = False
) -> ModelSpec:
    """An int8 model of at most so many bytes, from a float32 one.

    For the shop's original, a size that no sharing reaches is refused. A model that has been worked
    on is not thrown away: the result is then the smallest there is, and still too large.
    With `keeps_speed`, no layer is slower than in the original's plain int8.
    """

    def attempt(sharing: Sharing, draft: Draft) -> _Attempt:
        model = sharing.model(draft)
        check = shop.judge(Model(model, threads=shop.threads))
        return _Attempt(sharing, draft, file_bytes(model) <= most_bytes, check)

    shop.on_step("Measuring how much each layer matters")
    chains = shop.calibration.chains if keeps_speed else None
    sharing = Sharing(spec, shop.inputs, chains)
    least = sharing.least_bytes()
    if least > most_bytes and spec is shop.original:
        raise _impossible(spec, most_bytes, f"with every weight pruned it takes {least:,}")
    shop.on_step("Pruning and sharing weights")
    best = attempt(sharing, sharing.within(most_bytes))
    if least > most_bytes or shop.epochs == 0 or (shop.epochs is None and best.is_near):
        return sharing.model(best.draft)

    from falconet.compression.retraining import retrain_pruned, tune_centroids
    from falconet.training.loop import DivergedError

    try:
        shop.on_step("Retraining the weights that are left")
        sharing = Sharing(retrain_pruned(sharing, best.draft, shop), shop.inputs, chains)
        best = max(best, attempt(sharing, sharing.within(most_bytes)), key=lambda x: x.merit)
        shop.on_step("Tuning the shared values")
        tuned = attempt(best.sharing, tune_centroids(best.sharing, best.draft, shop))
        best = max(best, tuned, key=lambda x: x.merit)
    except DivergedError:
        warnings.warn("training diverged, so the best model before it is kept", stacklevel=3)
    return best.sharing.model(best.draft)


def _impossible(spec: ModelSpec, most_bytes: int, reason: str) -> FalconetError:
    return FalconetError(
        f"{spec.name} cannot fit {most_bytes:,} bytes, since {reason}: "
        "allow more, or start from a narrower network"
    )
