"""Check that an install without extras holds no other engine, and that it runs the demo."""

import json
import subprocess
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

ENGINES = (
    "torch",
    "torchvision",
    "tensorflow",
    "jax",
    "onnxruntime",
    "openvino",
    "ai_edge_litert",
    "ncnn",
    "cv2",
)

if found := [name for name in ENGINES if find_spec(name)]:
    sys.exit(f"the plain install brought {', '.join(found)}")

falconet = Path(sys.executable).with_name("falconet")
photo = str(files("falconet") / "samples" / "coffee.jpg")
demo = [falconet, "predict", "mobilenet_v2", photo, "--precision", "int8"]
subprocess.run(demo, check=True)
answer = json.loads(subprocess.check_output([*demo, "--json"]))
if answer["label"][0] != "espresso":
    sys.exit(f"the demo should see an espresso, but answered {answer}")
