"""A report: one HTML file with no script, which asks the network for nothing."""

from collections.abc import Sequence
from pathlib import Path

from falconet.errors import MissingExtraError
from falconet.report import charts, diagram, wording
from falconet.report.records import Inspection
from falconet.storage import atomic_write

try:
    import jinja2
    from jinja2.filters import do_filesizeformat
except ImportError:
    raise MissingExtraError("writing a report", "report") from None


def write_page(models: Sequence[Inspection], path: Path) -> None:
    """The models must have been profiled."""
    points = [
        charts.Point(wording.title(x), x.precision, x.mult_adds, x.latency_ms or 0, str(number))
        for number, x in enumerate(models, 1)
    ]
    render("inspect.html", path, models=models, model_points=points, size=_size)


def render(template: str, path: Path, **values: object) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finish,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"charts": charts, "diagram": diagram, "wording": wording}
    environment.filters |= {"si": _with_prefix, "tail": _tail}
    page = environment.get_template(template).render(values)
    with atomic_write(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _finish(value: object) -> object:
    """Keep coordinates short, and spell out characters that would hide or reorder text."""
    if isinstance(value, float):
        return f"{value:.6g}"
    if type(value) is str and not value.isprintable():
        return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in value)
    return value


def _size(count: int) -> str:
    return f"{count} B" if count < 1000 else do_filesizeformat(count)


def _with_prefix(value: float) -> str:
    for prefix, unit in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= unit * 0.9995:
            return f"{value / unit:.3g} {prefix}"
    return f"{value:.3g}"


def _tail(name: str, length: int) -> str:
    """A long name's end, which is what tells it from its neighbours."""
    return name if len(name) <= length else "\N{HORIZONTAL ELLIPSIS}" + name[1 - length :]
