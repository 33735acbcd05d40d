"""The list of commands."""

from typing import Annotated

import typer

from falconet.cli.bench import bench
from falconet.cli.evaluate import evaluate
from falconet.cli.output import complain, say
from falconet.cli.predict import predict

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
app.command()(predict)
app.command("eval")(evaluate)
app.command()(bench)


def _show_version(asked: bool) -> None:
    if asked:
        from falconet import __version__

        say(f"falconet {__version__}")
        raise typer.Exit


@app.callback()
def falconet(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Small vision models that run as native code on an edge CPU."""


def run(arguments: list[str]) -> int:
    command = typer.main.get_command(app)
    try:
        return command.main(arguments or ["--help"], "falconet", standalone_mode=False) or 0
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        path = context.command_path if context else "falconet"
        complain(f"{' '.join(error.format_message().split())} (see '{path} --help')")
        return error.exit_code
