"""What an error in a detector's outputs costs: much for a likely object, and little elsewhere.

Nearly all of a detector's rows are background, whose scores may move far before anything is
reported, and whose boxes are never read. Errors are measured in log-odds and in shares of a box's
side, so they count alike however the network spells its outputs.
"""

from collections.abc import Mapping

import msgspec
import numpy as np

from falconet.graph import Array, Detector, Graph, ops
from falconet.graph.detection import decode

# Errors of these sizes do about as much harm as one of a classifier's whole variance.
_LOG_ODDS_SPREAD = 2.0
_BOX_SPREAD = 0.15
# A photo with nothing surer than even odds counts for less than one with an object.
_LEAST_INTEREST = 0.25
# Spread over all rows and classes, for the objects that calibration does not meet.
_UNSEEN_SHARE = 0.05
# The second stage corrects most of what is wrong with a proposal.
_PROPOSAL_SHARE = 0.1
_PROPOSALS = Detector("softmax", True, "offsets", (1, 1, 1, 1))


def box_directions(
    graph: Graph, detector: Detector, values: Mapping[str, Array], random: np.random.Generator
) -> dict[str, Array]:
    """A random direction for each table of scores or boxes, from one photo's `values`."""
    stages = [(graph.outputs[:2], detector, 1.0)]
    for node in graph.nodes:
        if isinstance(node.op, ops.Proposals):
            is_alone = graph.shapes[node.inputs[0]][1] == 1
            alone = msgspec.structs.replace(_PROPOSALS, scores="sigmoid", background=False)
            stages.append((node.inputs, alone if is_alone else _PROPOSALS, _PROPOSAL_SHARE))
    seeds = {}
    for names, reading, share in stages:
        tables = _directions(reading, values[names[0]][0], values[names[1]][0], random)
        for name, table in zip(names, tables, strict=True):
            seeds[name] = np.nan_to_num(table[None] * share**0.5).astype(np.float32)
    return seeds


def _directions(
    detector: Detector, scores: Array, boxes: Array, random: np.random.Generator
) -> tuple[Array, Array]:
    chance = _probabilities(detector, scores)
    interest = np.square(chance)
    interest[:, : detector.background] = 0
    interest /= max(interest.sum(), _LEAST_INTEREST)
    interest[:, detector.background :] += _UNSEEN_SHARE / interest.size

    score_seed = _signed(np.sqrt(interest) / _LOG_ODDS_SPREAD, random)
    if detector.scores == "softmax":
        # A class's odds against the others fall as much with theirs as they rise with its own.
        score_seed /= np.maximum(1 - chance, 1e-4)
        score_seed -= chance * score_seed.sum(axis=1, keepdims=True)
    elif detector.scores == "probabilities":
        score_seed /= np.maximum(chance * (1 - chance), 0.01)

    boxes = boxes.reshape(len(boxes), -1, 4)
    if boxes.shape[1] == 1:
        interest = interest.sum(axis=1, keepdims=True)
    slope = np.array(detector.box_scale) / _sides(detector, boxes)
    box_seed = _signed(np.sqrt(interest / 4)[..., None] * slope / _BOX_SPREAD, random)
    return score_seed, box_seed.reshape(len(boxes), -1)


def _probabilities(detector: Detector, scores: Array) -> Array:
    scores = scores.astype(np.float64)
    if detector.scores == "softmax":
        powers = np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(powers / powers.sum(axis=1, keepdims=True))
    return 1 / (1 + np.exp(-scores)) if detector.scores == "sigmoid" else scores.clip(0, 1)


def _sides(detector: Detector, boxes: Array) -> Array:
    """Each number's side of its box. Offsets are shares of a side already."""
    if detector.boxes == "offsets":
        return np.ones(4)
    corners = decode(boxes, detector.boxes, detector.box_scale)
    return np.tile(np.maximum(corners[..., 2:] - corners[..., :2], 4), 2)


def _signed(sizes: Array, random: np.random.Generator) -> Array:
    return np.where(random.random(sizes.shape) < 0.5, -sizes, sizes)
