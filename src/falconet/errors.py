"""The errors that Falconet raises on purpose. Each message is one line, fit to show a user."""


class FalconetError(Exception):
    """A mistake in what was asked for, or a file that cannot be used."""


class GraphError(FalconetError, ValueError):
    """A network that is malformed, or past a stated limit."""


class InputError(FalconetError, ValueError):
    """An array of the wrong type or shape."""


class MissingExtraError(FalconetError, ImportError):
    """A feature whose optional dependencies are not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(feature, extra)
        self.feature, self.extra = feature, extra

    def __str__(self) -> str:
        return (
            f"{self.feature} needs the '{self.extra}' extra: "
            f'run pip install ".[{self.extra}]" in the Falconet folder'
        )
