"""Every suite, in the order in which a full run takes them."""

from benchmarks.suites import accuracy, detection, footprint, speed, video, web
from benchmarks.suites.suite import Suite

SUITES = {
    "latency": Suite(speed.latency, tuple(speed.TARGETS)),
    "frame": Suite(speed.frame, ["mobilenet_v2"]),
    "threads": Suite(speed.two_threads, ["mobilenet_v2"]),
    "avx2": Suite(speed.avx2, speed.MOBILENETS, {"ONEDNN_MAX_CPU_ISA": "AVX2"}),
    "imported": Suite(speed.imported, ["mobilenet_v2_onnx"]),
    "detect": Suite(detection.speed, tuple(detection.TARGETS)),
    "video-memory": Suite(video.memory, ["mobilenet_v3_small"]),
    "video-http": Suite(video.age_over_http, ["mobilenet_v3_small"]),
    "video-rtsp": Suite(video.age_over_rtsp, ["mobilenet_v3_small"]),
    "web": Suite(web.against_onnxruntime_web, ["mobilenet_v2"]),
    "accuracy": Suite(accuracy.top1, tuple(accuracy.EXPECTED)),
    "process": Suite(footprint.whole_process, ["mobilenet_v2"]),
    "compile": Suite(footprint.first_compile, ["mobilenet_v2"]),
    "memory": Suite(footprint.load_memory, ["vgg16"]),
}
