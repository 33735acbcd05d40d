"""The zoo's networks by name."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from falconet.errors import FalconetError, GraphError
from falconet.graph import Builder, Graph
from falconet.graph.ops import Pair
from falconet.zoo.alexnet import alexnet, alexnet_paper, zfnet
from falconet.zoo.googlenet import googlenet, googlenet_paper
from falconet.zoo.mobilenet_v1 import mobilenet_v1
from falconet.zoo.mobilenet_v2 import mobilenet_v2
from falconet.zoo.mobilenet_v3 import mobilenet_v3_large, mobilenet_v3_small
from falconet.zoo.resnet import resnet18, resnet50
from falconet.zoo.squeezenet import squeezenet1_0, squeezenet1_0_bypass, squeezenet1_1
from falconet.zoo.vgg import vgg16, vgg19

ImageSize = int | Sequence[int]
MAX_WIDTH = 4
MAX_SIDE = 4096


@dataclass(frozen=True)
class Network:
    """`define` adds the layers to a builder, given the width multiplier and the class count."""

    define: Callable[[Builder, float, int], Graph]
    imgsz: int = 224


NETWORKS = {
    "mobilenet_v1": Network(mobilenet_v1),
    "mobilenet_v2": Network(mobilenet_v2),
    "mobilenet_v3_small": Network(mobilenet_v3_small),
    "mobilenet_v3_large": Network(mobilenet_v3_large),
    "squeezenet1_0": Network(squeezenet1_0),
    "squeezenet1_1": Network(squeezenet1_1),
    "squeezenet1_0_bypass": Network(squeezenet1_0_bypass),
    "alexnet": Network(alexnet),
    "alexnet_paper": Network(alexnet_paper, imgsz=227),
    "zfnet": Network(zfnet),
    "vgg16": Network(vgg16),
    "vgg19": Network(vgg19),
    "googlenet": Network(googlenet),
    "googlenet_paper": Network(googlenet_paper),
    "resnet18": Network(resnet18),
    "resnet50": Network(resnet50),
}


def find(name: str) -> Network:
    if name not in NETWORKS:
        raise unknown_name(name)
    return NETWORKS[name]


def unknown_name(name: str, others: Iterable[str] = ()) -> FalconetError:
    from difflib import get_close_matches

    nearest = get_close_matches(name.lower(), [*NETWORKS, *others], n=1)
    hint = f"did you mean {nearest[0]}?" if nearest else "`falconet models` lists the zoo"
    return FalconetError(f"{name!r} is neither a network in the zoo nor a model file; {hint}")


def image_size(imgsz: ImageSize) -> Pair:
    """The height and width that one number, or two, stand for."""
    sides: Sequence[object] = imgsz if isinstance(imgsz, Sequence) else (imgsz, imgsz)
    whole = [int(side) for side in sides if isinstance(side, Integral)]
    if len(sides) != 2 or len(whole) != 2 or not all(1 <= side <= MAX_SIDE for side in whole):
        raise FalconetError(
            f"imgsz is {imgsz!r}, but must be a whole number from 1 to {MAX_SIDE}, "
            "or two of them: height, width"
        )
    return whole[0], whole[1]


def input_size(name: str, imgsz: ImageSize | None) -> Pair:
    """The size asked for, or else the one at which the network was published."""
    return image_size(find(name).imgsz if imgsz is None else imgsz)


def check_width(width: float) -> float:
    if not (isinstance(width, Real) and 0 < width <= MAX_WIDTH):
        raise FalconetError(f"width is {width!r}, but must be above 0 and at most {MAX_WIDTH}")
    return width


def build(
    name: str,
    *,
    width: float = 1.0,
    imgsz: ImageSize | None = None,
    classes: int = 1000,
    seed: int | None = 0,
) -> Graph:
    """A zoo network with random weights. With `seed=None` they are placeholders, for counting."""
    size, width = input_size(name, imgsz), check_width(width)
    if not (isinstance(classes, Integral) and classes > 0):
        raise FalconetError(f"classes is {classes!r}, but must be a whole number above 0")
    try:
        return find(name).define(Builder((3, *size), seed), width, int(classes))
    except GraphError as error:
        raise GraphError(f"{name} cannot be built at {size[0]}x{size[1]}: {error}") from None
