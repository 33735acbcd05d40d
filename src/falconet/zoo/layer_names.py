"""What published checkpoints call the zoo's layers.

Each table is a list of regular expressions and their replacements, applied in order to our name.
"""

from collections.abc import Iterable, Sequence

from falconet.zoo.mobilenet_v3 import LARGE
from falconet.zoo.vgg import VGG16_DEPTHS, VGG19_DEPTHS

Renames = tuple[tuple[str, str], ...]


def _numbered(prefix: str, names: Iterable[str], positions: Iterable[int]) -> Renames:
    """Layers that a torch.nn.Sequential knows by position."""
    pairs = zip(names, positions, strict=True)
    return tuple((rf"^{name}\b", f"{prefix}.{position}") for name, position in pairs)


def _mobilenet(separable_stages: str, head: str, head_norm: str) -> Renames:
    """timm numbers a block's layers differently where it has no expansion."""
    separable = rf"^(blocks\.{separable_stages}\.\d+)"
    return (
        (r"^stem\.norm", "bn1"),
        (r"^stem", "conv_stem"),
        (r"^head\.norm", head_norm),
        (r"^head", head),
        (r"^hidden", "conv_head"),
        (r"se\.(reduce|expand)", r"se.conv_\1"),
        (rf"{separable}\.depthwise\.norm", r"\1.bn1"),
        (rf"{separable}\.project\.norm", r"\1.bn2"),
        (rf"{separable}\.project", r"\1.conv_pw"),
        (r"\.expand\.norm", ".bn1"),
        (r"\.expand", ".conv_pw"),
        (r"depthwise\.norm", "bn2"),
        (r"depthwise", "conv_dw"),
        (r"project\.norm", "bn3"),
        (r"project", "conv_pwl"),
    )


def _squeezenet(fire_positions: Sequence[int]) -> Renames:
    names = ["stem", *(f"fire{number}" for number in range(2, 10))]
    return (*_numbered("features", names, [0, *fire_positions]), ("^classifier", "classifier.1"))


def _vgg(depths: Sequence[int]) -> Renames:
    layers = [(stage, layer) for stage, depth in enumerate(depths) for layer in range(depth)]
    names = [f"conv{stage + 1}_{layer + 1}" for stage, layer in layers]
    # A ReLU follows each convolution, and a pool each stage.
    positions = [2 * index + stage for index, (stage, _) in enumerate(layers)]
    return (
        *_numbered("features", names, positions),
        ("^fc6", "pre_logits.fc1"),
        ("^fc7", "pre_logits.fc2"),
        ("^classifier", "head.fc"),
    )


def _ssd300() -> Renames:
    """torchvision cuts VGG after conv4_3, and counts the rest among the extra layers."""
    conv5 = _numbered("backbone.extra.0", ["conv5_1", "conv5_2", "conv5_3"], [1, 3, 5])
    extras = (
        (rf"^detector\.conv{8 + index}_{1 + half}$", f"backbone.extra.{1 + index}.{2 * half}")
        for index in range(4)
        for half in range(2)
    )
    return (
        *conv5,
        *_numbered("backbone.extra.0.7", ["fc6", "fc7"], [1, 3]),
        *_vgg(VGG16_DEPTHS[:4]),
        ("^features", "backbone.features"),
        *extras,
        (r"\.conv$", ""),
        *_SSD_HEADS,
    )


def _ssdlite320() -> Renames:
    """torchvision cuts MobileNetV3 inside a block, and numbers only the layers that a block has."""
    renames = [("^stem", "backbone.features.0.0"), ("^head", "backbone.features.1.3")]
    blocks = [(s, i, block) for s, stage in enumerate(LARGE) for i, block in enumerate(stage)]
    for number, (stage, index, block) in enumerate(blocks, start=1):
        layers = ["expand"] * (block.expansion > 1) + ["depthwise"]
        layers += ["se"] * block.squeeze_excite + ["project"]
        for position, layer in enumerate(layers):
            theirs = f"0.{number}.block.{position}"
            if stage == len(LARGE) - 1:
                theirs = f"1.{index}.block.{position}" if index else f"1.0.{position}"
                theirs = f"0.{number}" if (index, position) == (0, 0) else theirs
            renames.append((rf"^blocks\.{stage}\.{index}\.{layer}", f"backbone.features.{theirs}"))
    return (
        *renames,
        (r"^detector\.(extra\.\d)\.reduce", r"backbone.\1.0"),
        (r"^detector\.(extra\.\d)\.depthwise", r"backbone.\1.1"),
        (r"^detector\.(extra\.\d)\.project", r"backbone.\1.2"),
        ("depthwise", "0"),
        (r"(\d)$", r"\1.0"),
        ("(project|norm)$", "1"),
        ("reduce$", "fc1"),
        ("expand$", "fc2"),
        *_SSD_HEADS,
    )


_SSD_HEADS = (
    (r"^detector\.scores", "head.classification_head.module_list"),
    (r"^detector\.offsets", "head.regression_head.module_list"),
)
SSD300 = _ssd300()
SSDLITE320 = _ssdlite320()
MOBILENET_V1 = _mobilenet(r"\d", "conv_head", "bn2")
MOBILENET_V2 = _mobilenet("0", "conv_head", "bn2")
MOBILENET_V3_SMALL = _mobilenet("0", "blocks.5.0.conv", "blocks.5.0.bn1")
MOBILENET_V3_LARGE = _mobilenet("0", "blocks.6.0.conv", "blocks.6.0.bn1")
SQUEEZENET1_0 = _squeezenet([3, 4, 5, 7, 8, 9, 10, 12])
SQUEEZENET1_1 = _squeezenet([3, 4, 6, 7, 9, 10, 11, 12])
ALEXNET = (
    *_numbered("features", ["conv1", "conv2", "conv3", "conv4", "conv5"], [0, 3, 6, 8, 10]),
    *_numbered("classifier", ["classifier", "fc6", "fc7"], [6, 1, 4]),
)
VGG16 = _vgg(VGG16_DEPTHS)
VGG19 = _vgg(VGG19_DEPTHS)
GOOGLENET = (
    (r"1x1", "branch1"),
    (r"3x3_reduce", "branch2.0"),
    (r"3x3", "branch2.1"),
    (r"5x5_reduce", "branch3.0"),
    (r"5x5", "branch3.1"),
    (r"pool_projection", "branch4.1"),
    (r"(\d|conv)$", r"\1.conv"),
    (r"norm$", "bn"),
    (r"\.hidden", ".fc1"),
    (r"\.classifier", ".fc2"),
    (r"^classifier", "fc"),
)
RESNET = (
    (r"^stem", "conv1"),
    (r"conv(\d)\.norm", r"bn\1"),
    (r"shortcut\.norm", "downsample.1"),
    (r"shortcut", "downsample.0"),
    (r"^classifier", "fc"),
)
