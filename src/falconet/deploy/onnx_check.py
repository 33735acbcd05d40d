"""An ONNX export against Python, a stage at a time, each on the export's own values before it.

Another engine rounds a resized pixel or an int8 sum its own way, and the network amplifies that
until a fault could hide in it. So resizing must agree to a level, each int8 layer to two steps,
and a float32 network and the answers as closely as in any other export. A network that proposes
regions is taken by layers too, since the least difference reorders them.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx
import onnxruntime

from falconet.deploy.parity import Answer, ParityError
from falconet.formats.onnx_export.model import CONF, INPUT, PIXELS, Written
from falconet.graph import SIGMOID, Array, ModelSpec, Node, ops, reference
from falconet.graph.activations import NUMPY, activate
from falconet.graph.detection import DEFAULT_CONFIDENCE, detect
from falconet.graph.passes import ends_in_probabilities
from falconet.graph.placement import place_photo
from falconet.runtime.model import DEFAULT_TOP, PRESENT, Model
from falconet.vision.images import Pixels
from falconet.vision.results import Classification, Detections, Result

MOST_LEVELS, MOST_STEPS = 1.01, 2
_FLOAT_ERROR = 1e-3  # Of a tensor's largest value.
_SHARED_REGIONS = 0.95  # An overlap on the threshold of NMS may fall either way.
_ERRORS_ONLY = 3


class StagedCheck:
    def __init__(self, spec: ModelSpec, written: Written) -> None:
        self._spec, self._written, self._graph = spec, written, written.graph
        self._is_bare = written.input == INPUT
        self._by_layer = spec.precision == "int8" or any(
            isinstance(node.op, ops.Proposals) for node in self._graph.nodes
        )
        self.manner = "layer by layer" if self._by_layer else "stage by stage"

    def run(self, photos: Sequence[Pixels], conf: float | None) -> list[Answer]:
        return [self._answer(x, DEFAULT_CONFIDENCE if conf is None else conf) for x in photos]

    @cached_property
    def _model(self) -> Model:
        return Model(self._spec, threads=1)

    def _answer(self, photo: Pixels, conf: float) -> Answer:
        source = self._model.preprocess(photo)
        feed: dict[str, Array] = {INPUT: source} if self._is_bare else {PIXELS: photo}
        if self._spec.detector and not self._is_bare:
            feed[CONF] = np.array(conf, np.float32)
        values = feed | self._inspector(feed)
        self._check_pixels(source, source := values[self._written.input])
        outputs = [values[name] for name in self._written.outputs]
        ours = check_layers(self._written, values) if self._by_layer else self._model.run(source)
        expected = self._result(ours, photo, conf)
        if self._is_bare:
            return Answer(self._result(outputs, photo, conf), expected=expected)
        found = self._named(values["class_id"], values["confidence"], values.get("xyxy"))
        return Answer(found, expected=expected)

    @cached_property
    def _inspector(self) -> "Inspector":
        return Inspector(self._written, self._by_layer)

    def _check_pixels(self, ours: Array, theirs: Array) -> None:
        assert self._spec.preprocessing
        std = np.reshape(self._spec.preprocessing.std[: ours.shape[1]], (-1, 1, 1))
        if not (levels := np.abs((ours - theirs) * std).max()) <= MOST_LEVELS:
            raise _mismatch(f"its resized photo is {levels:.0f} levels off")

    def _result(self, outputs: Sequence[Array], photo: Pixels, conf: float) -> Result:
        spec, size = self._spec, (photo.shape[0], photo.shape[1])
        assert spec.preprocessing
        if spec.detector:
            _, height, width = self._graph.input_shape
            place = place_photo(size, (height, width), spec.preprocessing.resize)
            found = detect([x[0] for x in outputs], spec.detector, size, place, conf)
            return self._named(found.class_id, found.confidence, found.xyxy)
        chances = scores = outputs[0].ravel()
        if not ends_in_probabilities(self._graph):
            powers = np.exp(scores - scores.max())
            chances = powers / powers.sum() if len(scores) > 1 else activate(NUMPY, SIGMOID, scores)
        count = max(DEFAULT_TOP, self._model.multi_label * np.count_nonzero(chances >= PRESENT))
        best = np.argsort(-scores, kind="stable")[:count]
        return self._named(best, chances[best], None)

    def _named(self, class_id: Array, confidence: Array, xyxy: Array | None) -> Result:
        class_id, labels = class_id.astype(np.int32), [self._spec.labels[x] for x in class_id]
        if xyxy is None:
            return Classification(class_id, labels, confidence)
        return Detections(xyxy, confidence, class_id, labels)


class Inspector:
    """Runs the file with its inner tensors as outputs too, and with its threshold as an input.

    Bytes are shown where they are made, which leaves ONNX Runtime's int8 layers fused.
    """

    def __init__(self, written: Written, every_layer: bool) -> None:
        model = onnx.ModelProto()
        model.CopyFrom(written.model)
        graph = model.graph
        made = {name for node in graph.node for name in node.output}
        layers = [x.codes or x.name for x in written.tensors.values()] if every_layer else []
        wanted = made & {written.input, *written.outputs, *layers}
        wanted -= {output.name for output in graph.output}
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(wanted))
        if any(constant.name == CONF for constant in graph.initializer):
            graph.input.append(onnx.helper.make_tensor_value_info(CONF, onnx.TensorProto.FLOAT, []))
        self._names = [output.name for output in graph.output]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, _ERRORS_ONLY
        onnxruntime.disable_telemetry_events()
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # Its errors share no base of their own.
            raise _mismatch(f"it cannot load the file: {' '.join(str(error).split())}") from error

    def __call__(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        return dict(zip(self._names, self._session.run(self._names, feed), strict=True))


def check_layers(written: Written, values: Mapping[str, Array]) -> list[Array]:
    """Hold each layer to the reference on the file's inputs to it, and give the outputs."""
    graph, source = written.graph, values[written.input]
    theirs: dict[str, Array] = {}
    for node in graph.nodes:
        ours = reference.evaluate(graph, node, [theirs[name] for name in node.inputs] or [source])
        held = written.tensors[node.name]
        given = values.get(held.codes or held.name, ours)  # A constant is not shown.
        if held.columns is not None:
            given = given.T[np.argsort(held.columns)].reshape(ours.shape)
        if not _agree(node, ours, given):
            raise _mismatch(f"its layer {node.name!r} differs")
        theirs[node.name] = given
    return [reference.dequantize(theirs[name], graph[name].quantization) for name in graph.outputs]


def _agree(node: Node, ours: Array, theirs: Array) -> bool:
    if isinstance(node.op, ops.Proposals):
        nearest = [np.abs(theirs[0] - region).max(axis=1).min() for region in ours[0]]
        return bool(np.mean(np.less(nearest, 0.5)) >= _SHARED_REGIONS)
    if node.quantization is not None:
        return bool(np.abs(ours.astype(np.int16) - theirs).max() <= MOST_STEPS)
    allowed = _FLOAT_ERROR * np.abs(ours[np.isfinite(ours)]).max(initial=1e-3)
    return bool(np.allclose(ours, theirs, rtol=0, atol=allowed, equal_nan=True))


def _mismatch(what: str) -> ParityError:
    return ParityError(f"nothing was exported, because ONNX Runtime and Python disagree: {what}")
