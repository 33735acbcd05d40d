"""Regenerate the zoo's calibrations: python -m falconet.quantization PHOTOS [NAME...]"""

import click

from falconet.data import calibration_samples
from falconet.errors import FalconetError
from falconet.quantization.photos import read_inputs, shuffled
from falconet.quantization.study import calibrate
from falconet.runtime.model import Model
from falconet.storage import atomic_write
from falconet.zoo import PRETRAINED
from falconet.zoo.calibration import FLOAT_LAYERS, calibration_path
from falconet.zoo.pretrained import pretrained_model


@click.command()
@click.argument("photos")
@click.argument("names", nargs=-1, type=click.Choice(list(PRETRAINED)), metavar="[NAME]...")
def regenerate(photos: str, names: tuple[str, ...]) -> None:
    """Calibrate zoo networks on all of PHOTOS: by default, those that have a calibration now."""
    try:
        samples = shuffled(calibration_samples(photos))
        for name in names or [name for name in PRETRAINED if calibration_path(name).exists()]:
            spec = pretrained_model(name)
            inputs = [photo.tensor for photo in read_inputs(Model(spec), samples, set())]
            floats = FLOAT_LAYERS.get(name, ())
            content = calibrate(spec.graph, inputs, spec.preprocessing, floats).to_bytes()
            with atomic_write(calibration_path(name)) as draft:
                draft.write_bytes(content)
            click.echo(f"{name}: {len(inputs)} photos, {len(content):,} bytes")
    except FalconetError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    regenerate()
