"""The errors that nightrender raises on purpose. Each reads as one line."""

import os


class NightrenderError(Exception):
    """Base of every error that names its cause for the user."""


class UsageError(NightrenderError, ValueError):
    """An option or argument is out of range, or cannot apply."""


class DeviceError(NightrenderError):
    """The compute device is missing, out of memory, or gave values that are not finite."""


class FileError(NightrenderError):
    """Something is wrong with one file. `cause` says what and, where there is one, the remedy."""

    def __init__(self, path: str | os.PathLike[str], cause: str) -> None:
        super().__init__(os.fspath(path), cause)
        self.path = os.fspath(path)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class InputError(FileError):
    """An input is missing, damaged, too large or of a kind that cannot be read."""


class OutputError(FileError):
    """An output cannot be written, or would replace a file that it must not."""


class WeightsError(FileError):
    """A weights file or checkpoint is missing, damaged or from a newer release."""


class DecodeError(Exception):
    """Internal: why samples or metadata cannot be decoded. The reader adds the path, as an InputError."""
