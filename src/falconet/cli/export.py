"""`falconet export`."""

from typing import TYPE_CHECKING, Any

import click

from falconet.cli import options
from falconet.cli.output import complain, format_bytes, print_json, say

if TYPE_CHECKING:
    from falconet.api.export import Export
    from falconet.deploy.parity import Check

_TARGET_HELP = (
    "host (the default), linux-x86_64, linux-aarch64, linux-armv7, android-arm64, macos-arm64, "
    "ios-arm64, windows-x86_64, web or onnx."
)


@click.command(epilog=options.MODEL_HELP)
@options.model
@click.option("--target", default="host", metavar="TARGET", help=_TARGET_HELP)
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder to write into.")
@click.option(
    "--name", default="model", metavar="NAME", help="Starts the names of files and functions."
)
@click.option(
    "--cpu",
    metavar="CPU",
    help="Build for one CPU, such as avx2 or cortex-a76. By default, for all of the target's.",
)
@click.option(
    "--threads", default=1, metavar="N", help="The most threads for one photo. By default, one."
)
@click.option(
    "--external-weights", is_flag=True, help="Keep weights and labels in a file of their own."
)
@click.option("--jni", is_flag=True, help="Add the Kotlin class and JNI, as Android always has.")
@click.option("--bare", is_flag=True, help="ONNX: the network alone, without resizing and NMS.")
@click.option("--conf", type=float, metavar="C", help="ONNX: keep boxes from C. By default 0.25.")
@click.option("--photos", metavar="SOURCE", help="Check the export on these photos too.")
@options.precision
@options.imgsz
@options.as_json
def export(model: str, output: str, as_json: bool, **settings: Any) -> None:
    """Write a C library, a web page or an ONNX file."""
    from falconet.api.export import export

    result = export(model, output, on_step=lambda x: click.echo(x, err=True), **settings)
    if as_json:
        print_json(result)
    else:
        say(*_summary(result), *map(_check, result.checks))
    if result.parity == "not run":
        complain("this export was built, but could not be run here", "warning")


def _summary(result: "Export") -> list[str]:
    sizes = {
        "code": result.code_bytes,
        "weights": result.weights_bytes,
        "model memory": result.memory_bytes,
        "workspace": result.workspace_bytes,
    }
    facts = [f"{name} {format_bytes(size)}" for name, size in sizes.items() if size is not None]
    facts += [f"code id {result.code_id}"] if result.code_id else []
    return [
        f"{result.model}, {result.precision}, for {result.target}, is in {result.output}",
        f"  {', '.join(result.files)}",
        *([f"  {', '.join(facts)}"] if facts else []),
    ]


def _check(check: "Check") -> str:
    if check.status == "not run":
        return f"  {check.runner}: not run ({check.reason})"
    verdict = "identical to Python"
    if not check.identical:
        boxes = "" if check.box_error is None else f" and {check.box_error:.2g} pixels"
        verdict = f"within {check.score_error:.2g} in score{boxes} of Python"
    photos = "1 photo" if check.photos == 1 else f"{check.photos} photos"
    return f"  {check.runner}: {verdict} ({photos}, {check.answers} answers)"
