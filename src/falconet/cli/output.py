"""Printing. Results go to stdout and all else to stderr; names and labels always stay text."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

# What a terminal would obey or could not encode: controls, direction overrides, stray bytes.
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMBER = re.compile(r"-|[-+]?[\d.,]+( ?(%|[kMG]?B|[MG]|ms))?")
_QUIET_SECONDS = 0.3


def as_text(value: object) -> str:
    return _NOT_TEXT.sub(lambda found: ascii(found[0])[1:-1], str(value))


def say(*lines: object) -> None:
    sys.stdout.write("".join(f"{as_text(line)}\n" for line in lines))
    sys.stdout.flush()


def print_step(step: str) -> None:
    print(as_text(step), file=sys.stderr, flush=True)


def complain(message: object, kind: str = "error") -> None:
    from falconet.vision.addresses import hide_secrets

    # An address may be quoted back from anywhere, such as the place of another argument.
    print(f"{kind}: {as_text(hide_secrets(str(message)))}", file=sys.stderr, flush=True)


def print_json(record: object) -> None:
    """One line, from dicts, lists, dataclasses and structs."""
    import msgspec

    say(json.dumps(msgspec.to_builtins(record, enc_hook=_plain)))


def _plain(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def print_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Aligned columns, with numbers to the right. No cell is cut or wrapped."""
    from rich.cells import cell_len

    columns = []
    for header, *cells in zip(headers, *rows, strict=True):
        texts = [as_text(cell) for cell in (header, *cells)]
        width = max(map(cell_len, texts))
        numeric = all(_NUMBER.fullmatch(text) for text in texts[1:] if text)
        gaps = [(text, " " * (width - cell_len(text))) for text in texts]
        columns.append([gap + text if numeric else text + gap for text, gap in gaps])
    say(*("  ".join(line).rstrip() for line in zip(*columns, strict=True)))


def format_bytes(count: float) -> str:
    """In powers of ten."""
    if count < 999_500:
        return f"{count / 1e3:.0f} kB" if count >= 1e3 else f"{count:.0f} B"
    return f"{count / 1e6:,.1f} MB"


class Failures:
    """Takes the errors of single pictures: each is named at once, and the command fails at last."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, error: Exception) -> None:
        self.count += 1
        complain(error)

    @property
    def exit_status(self) -> int:
        return 1 if self.count else 0


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[int, int], None]]:
    """A callback for (done, total). It draws on a terminal only, once the work proves long."""
    bar: Progress | None = None
    visible, first_call = sys.stderr.isatty(), None

    def update(done: int, total: int) -> None:
        nonlocal bar, first_call
        first_call = first_call or time.monotonic()
        if bar is None and visible and time.monotonic() - first_call > _QUIET_SECONDS:
            bar = stack.enter_context(_new_bar())
            bar.add_task(title, total=total or None, completed=done)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done, total=total or None)

    with ExitStack() as stack:
        yield update


def _new_bar() -> "Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
