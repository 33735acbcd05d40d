"""The linker and the templates, which come with the 'export' extra."""

import os
import subprocess
from pathlib import Path

from falconet.errors import FalconetError, MissingExtraError
from falconet.storage import cache_directory

try:
    import jinja2
    import ziglang
except ImportError:
    raise MissingExtraError("exporting code", "export") from None

ZIG_FOLDER = Path(ziglang.__file__).parent


def zig(tool: str, *arguments: object, folder: Path) -> None:
    """Run one of the LLVM tools that zig holds, such as "ld.lld" or "wasm-ld", in `folder`."""
    caches = dict.fromkeys(
        ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(cache_directory() / "zig")
    )
    done = subprocess.run(
        [ZIG_FOLDER / "zig", tool, *map(str, arguments)],
        cwd=folder,
        env=os.environ | caches,
        capture_output=True,
        errors="replace",
    )
    if done.returncode:
        raise FalconetError(f"{tool} failed: {' '.join(done.stderr.split())[:500]}")


def render(template: str, path: Path, /, **values: object) -> None:
    """Fill in a file of deploy/templates. Values are escaped only where its name ends in .html."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    path.write_text(environment.get_template(template).render(values), encoding="utf-8")
