"""From a checkpoint in torchvision's layout, the COCO detectors give torchvision's boxes."""

import numpy as np
import pytest
import torch
from support.checkpoints import arrays, settle
from support.engines import assert_close
from support.pictures import scene
from torchvision.models import detection

import falconet
from falconet.api.load import load_spec
from falconet.errors import FalconetError
from falconet.formats import checkpoint
from falconet.graph import reference
from falconet.graph.anchors import anchor_boxes
from falconet.zoo import pretrained
from falconet.zoo.coco import COCO_IDS, COCO_LABELS, COCO_WEIGHTS
from falconet.zoo.new_classes import with_new_classes

THEIRS = {
    "ssd300": (detection.ssd300_vgg16, detection.SSD300_VGG16_Weights.COCO_V1),
    "ssdlite320": (
        detection.ssdlite320_mobilenet_v3_large,
        detection.SSDLite320_MobileNet_V3_Large_Weights.COCO_V1,
    ),
}


def torchvisions(name):
    """With the settings that its builder chooses for the COCO weights, and random weights."""
    torch.manual_seed(0)
    module = THEIRS[name][0](weights=None, weights_backbone=None).eval()
    network = torch.nn.Sequential(module.backbone, Values(), module.head)
    settle(network, (320, 320))
    with torch.no_grad():
        if name == "ssd300":
            module.backbone.scale_weight.uniform_(10, 30)
            # Pixels are not divided down, and He's rule would carry their size to the scores.
            module.backbone.features[0].weight /= 100
        for layer in module.head.classification_head.modules():
            if isinstance(layer, torch.nn.Conv2d) and layer.groups == 1:
                layer.weight *= 2
    return module


class Values(torch.nn.Module):
    def forward(self, maps):
        return list(maps.values())


def load_as_coco(name, module, monkeypatch, **options):
    monkeypatch.setattr(checkpoint, "fetch_from_torchvision", lambda source: arrays(module))
    monkeypatch.setattr(pretrained, "cached", lambda name, key, make: make())
    return load_spec(name, **options)


@pytest.mark.parametrize("name", THEIRS)
def test_the_records_agree_with_torchvisions(name):
    weights, entry = THEIRS[name][1], next(x for x in falconet.models() if x.name == name)
    assert (COCO_WEIGHTS[name].source, entry.parameters) == (
        weights.url,
        weights.meta["num_params"],
    )
    assert round(entry.mult_adds / 1e9, 3) == weights.meta["_ops"]
    assert round(100 * entry.map, 1) == weights.meta["_metrics"]["COCO-val2017"]["box_map"]
    assert list(COCO_LABELS) == weights.meta["categories"][1:]
    assert COCO_IDS[COCO_LABELS.index("toothbrush")] == "90"


@pytest.mark.parametrize("name", THEIRS)
def test_outputs_default_boxes_and_detections_match_torchvision_from_pixels(name, monkeypatch):
    module, seen = torchvisions(name), {}
    module.transform.register_forward_hook(lambda _, __, out: seen.update(x=out[0].tensors))
    module.head.register_forward_hook(lambda _, __, out: seen.update(out))
    module.anchor_generator.register_forward_hook(lambda _, __, out: seen.update(anchors=out[0]))
    pixels = scene(700, 450)
    with torch.no_grad():
        (theirs,) = module([torch.from_numpy(pixels).permute(2, 0, 1) / 255])
    model = falconet.load(load_as_coco(name, module, monkeypatch), threads=1)

    detector, x = model.spec.detector, seen["x"].numpy()
    np.testing.assert_allclose(anchor_boxes(detector.anchors), seen["anchors"], atol=1e-3)
    assert (detector.iou, detector.candidates, detector.limit) == (
        module.nms_thresh,
        module.topk_candidates,
        module.detections_per_img,
    )
    assert_close(model.run(x), [seen["cls_logits"].numpy(), seen["bbox_regression"].numpy()], 1e-3)
    # The compiled resize rounds to bytes, and torchvision's does not.
    assert (abs(model.preprocess(pixels) - x) * model.spec.preprocessing.std[0]).max() < 1.1
    ours = model(pixels, conf=module.score_thresh)
    assert len(ours) == len(theirs["scores"])
    found = 0
    for box, score, label in zip(*(theirs[k][:50].numpy() for k in theirs), strict=True):
        same = (ours.class_id + 1 == label) & (abs(ours.xyxy - box).max(axis=1) < 0.03 * 700)
        found += any(abs(ours.confidence[same] - score) < 0.1)
    assert found >= 45


def test_coco_weights_start_a_detector_of_other_classes(monkeypatch):
    coco = load_as_coco("ssdlite320", torchvisions("ssdlite320"), monkeypatch, imgsz=(64, 96))
    spec = with_new_classes(coco, ["raccoon", "Dog"])
    x = np.random.default_rng(0).standard_normal((1, 3, 64, 96), np.float32)
    (old, old_boxes), (new, new_boxes) = (reference.run(each.graph, x) for each in (coco, spec))
    dog = 1 + COCO_LABELS.index("dog")
    assert_close([new[..., [0, 2]], new_boxes], [old[..., [0, dog]], old_boxes])
    np.testing.assert_allclose(np.exp(new[..., 1] - new[..., 0]), 0.005, rtol=0.05)
    assert (spec.labels, spec.label_ids) == (("raccoon", "Dog"), ())


def test_a_missing_download_is_an_error_and_never_random_weights(monkeypatch):
    def refuse(source):
        raise FalconetError(f"cannot download {source}")

    monkeypatch.setattr(checkpoint, "fetch_from_torchvision", refuse)
    with pytest.raises(FalconetError, match=r"cannot download .*ssdlite320"):
        load_spec("ssdlite320")
    with pytest.raises(FalconetError, match="needs photos to reach int8"):
        load_spec("ssdlite320", precision="int8")
