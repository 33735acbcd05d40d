"""The `falconet` command: argument parsing and printing, one file a command.

Commands import `falconet.api` only when they run, so that each starts with just what it needs.
"""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from falconet.cli.output import complain
from falconet.errors import FalconetError

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its exit status. A user's mistake is one line on stderr."""
    # NumPy's idle BLAS threads would spin for a tenth of a second, on the cores that we need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        from falconet.cli.app import run

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: complain(message, "warning")
            return run(list(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        return _INTERRUPTED
    except FalconetError as error:
        complain(error)
    except OSError as error:
        complain(
            f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        )
        _discard_unwritable_output()
    except MemoryError:
        complain("out of memory")
    return 1


def _discard_unwritable_output() -> None:
    """Python would otherwise try once more at exit, and print a second error."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
