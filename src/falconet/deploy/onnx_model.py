"""The `onnx` target."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from falconet.deploy.bundle import Bundle, Settings
from falconet.deploy.parity import FLOAT, Runner
from falconet.errors import FalconetError, MissingExtraError
from falconet.graph import ModelSpec
from falconet.graph.detection import DEFAULT_CONFIDENCE
from falconet.runtime.engine import check_confidence
from falconet.runtime.model import DEFAULT_TOP, PRESENT, class_labels, is_multi_label


def export_onnx(spec: ModelSpec, settings: Settings, folder: Path) -> Bundle:
    if find_spec("onnx") is None:
        raise MissingExtraError("writing ONNX", "onnx")
    from falconet.formats.onnx_export.model import bare_network, whole_model

    conf = DEFAULT_CONFIDENCE if settings.conf is None else settings.conf
    if settings.conf is not None and (settings.bare or spec.detector is None):
        raise FalconetError("--conf applies to a detector that is exported with its NMS")
    check_confidence(conf)
    spec = replace(spec, labels=class_labels(spec))
    present = PRESENT if spec.detector is None and is_multi_label(spec) else None
    written = bare_network(spec) if settings.bare else whole_model(spec, conf, DEFAULT_TOP, present)
    (folder / f"{settings.name}.onnx").write_bytes(written.model.SerializeToString())

    if find_spec("onnxruntime") is None:
        return Bundle([Runner("ONNX Runtime", missing="pip install onnxruntime to check it")])
    from falconet.deploy.onnx_check import StagedCheck

    check = StagedCheck(spec, written)
    return Bundle([Runner(f"ONNX Runtime, {check.manner}", check.run, tolerance=FLOAT)])
