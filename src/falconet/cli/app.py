"""The list of commands."""

import click

from falconet.cli.bench import bench
from falconet.cli.check import check
from falconet.cli.compress import compress
from falconet.cli.convert import convert
from falconet.cli.evaluate import evaluate
from falconet.cli.export import export
from falconet.cli.fit import fit
from falconet.cli.inspect import inspect
from falconet.cli.models import models
from falconet.cli.output import complain
from falconet.cli.predict import predict
from falconet.cli.quantize import quantize
from falconet.cli.train import train


@click.group(
    commands=[
        predict,
        check,
        train,
        evaluate,
        quantize,
        compress,
        fit,
        export,
        bench,
        models,
        inspect,
        convert,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="falconet", message="%(prog)s %(version)s")
def falconet() -> None:
    """Small vision models that run as native code on an edge CPU."""


def run(arguments: list[str]) -> int:
    try:
        return falconet.main(arguments or ["--help"], "falconet", standalone_mode=False) or 0
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "falconet"
        complain(f"{' '.join(error.format_message().split())} (see '{command} --help')")
        return error.exit_code
    except click.Abort as error:
        raise error.__cause__ or KeyboardInterrupt from None
