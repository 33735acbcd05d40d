"""Runs a web bundle under Node, for the parity check."""

import base64
import json
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from falconet.deploy.parity import Answer, ParityError, Runner
from falconet.vision.images import Pixels
from falconet.vision.results import Classification, Detections

_NAME = "WebAssembly under Node"
_OLDEST_NODE = 18


def node_runner(module: Path) -> Runner:
    node = shutil.which("node")
    if node is None:
        return Runner(_NAME, missing="Node.js is not installed")
    version = subprocess.run([node, "--version"], capture_output=True, text=True).stdout.strip()
    major = version.removeprefix("v").partition(".")[0]
    if not major.isdigit() or int(major) < _OLDEST_NODE:
        found = f"is {version}" if version else "does not start"
        return Runner(
            _NAME, missing=f"it needs Node.js {_OLDEST_NODE} or later, and {node} {found}"
        )
    return Runner(_NAME, partial(_run, node, module))


def _run(node: str, module: Path, photos: Sequence[Pixels], conf: float | None) -> list[Answer]:
    with tempfile.TemporaryDirectory(prefix="falconet-") as folder:
        listed = []
        for index, photo in enumerate(photos):
            height, width, _ = photo.shape
            path = Path(folder, f"{index}.rgba")
            np.dstack([photo, np.full((height, width), 255, np.uint8)]).tofile(path)
            listed.append({"path": str(path), "width": width, "height": height})
        options = {} if conf is None else {"conf": conf}
        plan = {"module": module.absolute().as_uri(), "photos": listed, "options": options}
        # V8's first compiler is meant for short runs, and would take many times as long.
        command = [node, "--no-liftoff", str(Path(__file__).with_suffix(".mjs"))]
        done = subprocess.run(command, input=json.dumps(plan).encode(), capture_output=True)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        reason = next((x for x in lines if "Error: " in x), f"exit status {done.returncode}")
        raise ParityError(f"nothing was exported, because {_NAME} failed: {reason}")
    return [read_answer(json.loads(line)) for line in done.stdout.splitlines()]


def read_answer(record: dict[str, Any]) -> Answer:
    """What `predict` gave in JavaScript, with any outputs in base 64."""
    class_id, label = np.array(record["class_id"], np.int32), record["label"]
    confidence = np.array(record["confidence"], np.float32)
    outputs = [np.frombuffer(base64.b64decode(x), np.float32) for x in record.get("outputs", ())]
    if "xyxy" not in record:
        return Answer(Classification(class_id, label, confidence), outputs)
    xyxy = np.array(record["xyxy"], np.float32).reshape(-1, 4)
    return Answer(Detections(xyxy, confidence, class_id, label), outputs)
