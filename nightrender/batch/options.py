"""The options of a batch, and the combinations of them that are refused."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from nightrender.encoding import Output
from nightrender.encoding.video import require_video_support
from nightrender.errors import UsageError
from nightrender.job import check_look_settings
from nightrender.settings import FilePath, Settings

_MERGE_SETTINGS = ("align", "reference")


@dataclass(frozen=True)
class BatchOptions:
    """Each field has the command-line option of the same name."""

    inputs: Sequence[FilePath]
    #: A directory, or one output's name. None is a `rendered` directory beside the inputs.
    destination: FilePath | None = None
    settings: Settings = field(default_factory=Settings)
    output: Output = field(default_factory=Output)
    recursive: bool = False
    overwrite: bool = False
    sequence: bool = False
    gallery: bool = False
    report: FilePath | None = None
    merge: bool = False

    def __post_init__(self) -> None:
        inputs = [self.inputs] if isinstance(self.inputs, str | os.PathLike) else list(self.inputs)
        object.__setattr__(self, "inputs", inputs)


def check_path_options(options: BatchOptions) -> None:
    """Raise UsageError for an empty path: an unset shell variable must not mean the current directory."""
    paths_by_option: dict[str, Sequence[FilePath | None]] = {
        "an input": options.inputs,
        "-o": [options.destination],
        "--report": [options.report],
        "--dark-frame": options.settings.dark_frame_paths,
        "--flat-frame": options.settings.flat_frame_paths,
        "--reference": [options.settings.reference],
    }
    for option, paths in paths_by_option.items():
        if "" in paths:
            raise UsageError(f"the name given as {option} is empty")


def check_option_combination(options: BatchOptions, output: Output, *, is_single_output: bool) -> None:
    """Raise UsageError, naming it, for an option that cannot apply.

    Args:
        output: `options.output`, resolved for the format that is written.
        is_single_output: Whether `options.destination` names a file.
    """
    check_look_settings(options.settings, output)
    merge_options = [
        f"--{name}" for name in options.settings.list_changed_fields() if name in _MERGE_SETTINGS
    ]
    if merge_options and not options.merge:
        raise UsageError(f"{' and '.join(merge_options)} cannot apply without --merge")
    if options.merge and options.sequence:
        raise UsageError("--merge cannot apply with --sequence; merge to --format dng first")
    if output.is_video:
        if not (options.sequence and is_single_output):
            raise UsageError(
                f"a video needs --sequence and -o with a file name, such as lapse.{output.format}"
            )
        if options.gallery:
            raise UsageError("--gallery cannot apply to a video")
        require_video_support()
