"""The MODEL argument that `predict`, `evaluate` and `bench` share."""

from collections.abc import Callable
from typing import Literal, TypeAlias, TypedDict, Unpack

from falconet.api.load import ModelSource, load_spec
from falconet.errors import FalconetError
from falconet.graph import ModelSpec, Precision
from falconet.runtime.model import Model

ModelLike: TypeAlias = ModelSource | Model


class LoadOptions(TypedDict, total=False):
    """The options of `falconet.load`."""

    precision: Precision | None
    weights: Literal["pretrained"] | None
    width: float | None
    imgsz: int | tuple[int, int] | None
    backbone: ModelSource | None
    threads: int | None
    target: str | None


def resolve(
    model: ModelLike,
    check: Callable[[ModelSpec], object] | None = None,
    /,
    **options: Unpack[LoadOptions],
) -> Model:
    """Load and compile the model. `check` may refuse it before any time is spent compiling."""
    if unknown := options.keys() - LoadOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if isinstance(model, Model):
        if given := [name for name, value in options.items() if value is not None]:
            raise FalconetError(f"the model is already loaded: give {given[0]} to falconet.load")
        spec = model.spec
    else:
        spec = load_spec(
            model,
            precision=options.get("precision"),
            weights=options.get("weights", "pretrained"),
            width=options.get("width"),
            imgsz=options.get("imgsz"),
            backbone=options.get("backbone"),
        )
    if check:
        check(spec)
    if isinstance(model, Model):
        return model
    return Model(spec, threads=options.get("threads"), target=options.get("target"))
