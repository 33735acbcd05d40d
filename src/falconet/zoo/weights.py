"""The records of pretrained weights: where each is, its licence, and the pixels that it expects."""

import math
from dataclasses import dataclass
from typing import Literal

from falconet.graph import Preprocessing
from falconet.graph.ops import Pair
from falconet.graph.spec import Triple
from falconet.zoo import layer_names

HUB = "https://huggingface.co/"
TORCHVISION = "https://download.pytorch.org/models/"


@dataclass(frozen=True)
class Recipe:
    """Preprocessing at any input size. `crop` is the share of the short side that is kept."""

    interpolation: Literal["bilinear", "bicubic"] = "bilinear"
    crop: float = 0.875
    mean: Triple = (123.675, 116.28, 103.53)
    std: Triple = (58.395, 57.12, 57.375)

    def at(self, size: Pair) -> Preprocessing:
        resize = math.floor(min(size) / self.crop)
        return Preprocessing(self.mean, self.std, resize, self.interpolation)


@dataclass(frozen=True)
class Weights:
    """`source` is a repository on the hub, or the address of one of torchvision's checkpoints.

    `top1` is the publisher's figure on ImageNet's validation set at 224x224, as a fraction.
    """

    source: str
    licence: str
    top1: float
    renames: layer_names.Renames
    recipe: Recipe


def _timm(name: str, top1: float, renames: layer_names.Renames, recipe: Recipe) -> Weights:
    licence = "BSD-3-Clause" if ".tv_" in name else "Apache-2.0"
    return Weights(f"{HUB}timm/{name}", licence, top1, renames, recipe)


def _torchvision(name: str, top1: float, renames: layer_names.Renames, recipe: Recipe) -> Weights:
    return Weights(f"{TORCHVISION}{name}.pth", "BSD-3-Clause", top1, renames, recipe)


_HALF = (127.5, 127.5, 127.5)
_BILINEAR = Recipe()
_BICUBIC = Recipe("bicubic")
_RESNET = Recipe("bicubic", crop=0.95)

PRETRAINED = {
    "mobilenet_v1": _timm(
        "mobilenetv1_100.ra4_e3600_r224_in1k",
        0.754,
        layer_names.MOBILENET_V1,
        Recipe("bicubic", mean=_HALF, std=_HALF),
    ),
    "mobilenet_v2": _timm("mobilenetv2_100.ra_in1k", 0.730, layer_names.MOBILENET_V2, _BICUBIC),
    "mobilenet_v3_small": _timm(
        "mobilenetv3_small_100.lamb_in1k", 0.677, layer_names.MOBILENET_V3_SMALL, _BICUBIC
    ),
    "mobilenet_v3_large": _timm(
        "mobilenetv3_large_100.ra_in1k", 0.758, layer_names.MOBILENET_V3_LARGE, _BICUBIC
    ),
    "squeezenet1_0": _torchvision(
        "squeezenet1_0-b66bff10", 0.581, layer_names.SQUEEZENET1_0, _BILINEAR
    ),
    "squeezenet1_1": _torchvision(
        "squeezenet1_1-b8a52dc0", 0.582, layer_names.SQUEEZENET1_1, _BILINEAR
    ),
    "alexnet": _torchvision("alexnet-owt-7be5be79", 0.565, layer_names.ALEXNET, _BILINEAR),
    "vgg16": _timm("vgg16.tv_in1k", 0.716, layer_names.VGG16, _BILINEAR),
    "vgg19": _timm("vgg19.tv_in1k", 0.724, layer_names.VGG19, _BILINEAR),
    # torchvision normalises twice for these weights, which comes to this.
    "googlenet": _torchvision(
        "googlenet-1378be20", 0.698, layer_names.GOOGLENET, Recipe(mean=_HALF, std=_HALF)
    ),
    "resnet18": _timm("resnet18.a1_in1k", 0.715, layer_names.RESNET, _RESNET),
    "resnet50": _timm("resnet50.a1_in1k", 0.804, layer_names.RESNET, _RESNET),
}
