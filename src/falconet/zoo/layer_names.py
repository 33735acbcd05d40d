"""What published checkpoints call the zoo's layers.

Each table is a list of regular expressions and their replacements, applied in order to our name.
"""

from collections.abc import Iterable, Sequence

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
