"""Turn night RAW photos into finished pictures with a neural ISP.

Names are imported when they are first used, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from nightrender.errors import (
    DeviceError,
    FileError,
    InputError,
    NightrenderError,
    OutputError,
    UsageError,
    WeightsError,
)
from nightrender.settings import Settings
from nightrender.version import __version__

if TYPE_CHECKING:
    from nightrender.batch.report import Outcome, Report
    from nightrender.batch.run import Batch, Progress
    from nightrender.decoding import frame_from_mosaic, read_frame
    from nightrender.encoding import Output, save_picture
    from nightrender.frame import Frame, LinearPicture
    from nightrender.renderer import Renderer

__all__ = [
    "Batch",
    "DeviceError",
    "FileError",
    "Frame",
    "InputError",
    "LinearPicture",
    "NightrenderError",
    "Outcome",
    "Output",
    "OutputError",
    "Progress",
    "Renderer",
    "Report",
    "Settings",
    "UsageError",
    "WeightsError",
    "__version__",
    "frame_from_mosaic",
    "read_frame",
    "save_picture",
]

_HOMES = {
    "batch.report": ("Outcome", "Report"),
    "batch.run": ("Batch", "Progress"),
    "decoding": ("frame_from_mosaic", "read_frame"),
    "encoding": ("Output", "save_picture"),
    "frame": ("Frame", "LinearPicture"),
    "renderer": ("Renderer",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
