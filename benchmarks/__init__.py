"""Falconet against other engines, timed in turn. README.md beside this file gives the method."""

import os

# These libraries report their use as soon as they are imported, so the opt-outs come first.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    NNCF_CI="1",
    OPENVINO_TELEMETRY_OPTOUT="1",
    ORT_DISABLE_TELEMETRY="1",
)
