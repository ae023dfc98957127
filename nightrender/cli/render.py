"""`nightrender render`."""

import atexit
import gc
import os
import signal
import sys
from contextlib import closing
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nightrender.cli.terminal import print_stderr
from nightrender.errors import UsageError
from nightrender.settings import PREVIEW_SIZE, FilePath, Settings

if TYPE_CHECKING:
    from nightrender.distributed import DistributedContext
    from nightrender.rendering.pipeline import Pipeline

_STDOUT_NAME = "-"


def _declare_option(panel: str, metavar: str | None, text: str, *names: str, choices: str = "") -> Any:
    """Declare an option in a panel of the help. Shell completion offers the words in `choices`."""

    def complete_value(incomplete: str) -> list[str]:
        return [choice for choice in choices.split() if choice.startswith(incomplete)]

    completion = complete_value if choices else None
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, autocompletion=completion)


_output, _image, _sensor, _merge, _batch, _engine = (
    partial(_declare_option, panel) for panel in ("Output", "Image", "Sensor", "Merging", "Batch", "Engine")
)


# The parameters that are fields of Settings or Output are read by name from `ctx.params`. None, or False for
# a flag, means not given, so that a preset's value or the field's default applies.
def render(
    ctx: typer.Context,
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT", help="RAW files, or directories of them.")],
    destination: Annotated[
        str | None,
        _output("PATH", "A file or a directory. Default: 'rendered' beside the inputs.", "-o", "--output"),
    ] = None,
    format: Annotated[
        str | None,
        _output("NAME", "jpg (default), png, tif, avif, or dng to edit.", choices="jpg png tif avif dng"),
    ] = None,
    depth: Annotated[
        int | None, _output("8|16", "Bits in png (default 8) and tif (16).", choices="8 16")
    ] = None,
    quality: Annotated[int | None, _output("1..100", "For jpg (default 92), avif (75) and mp4 (70).")] = None,
    hdr: Annotated[bool, _output(None, "Add a gain map for HDR screens to a jpg.", "--hdr")] = False,
    color_space: Annotated[str | None, _output("srgb|p3", "Default: srgb.", choices="srgb p3")] = None,
    size: Annotated[int | None, _output("PIXELS", "Shrink to this long edge.")] = None,
    crop: Annotated[
        str | None, _output("X,Y,W,H", "Render only this rectangle, in full-size pixels.")
    ] = None,
    preview: Annotated[
        bool, _output(None, f"A quick image of about {PREVIEW_SIZE} pixels.", "--preview")
    ] = False,
    keep_gps: Annotated[bool, _output(None, "Keep the location.", "--keep-gps")] = False,
    keep_serial: Annotated[bool, _output(None, "Keep serial numbers.", "--keep-serial")] = False,
    overwrite: Annotated[
        bool, _output(None, "Render again and replace existing outputs.", "--overwrite")
    ] = False,
    preset: Annotated[
        str | None, _image("FILE", "Settings from a TOML file or a rendered image. Options override it.")
    ] = None,
    look: Annotated[
        str | None,
        _image("NAME", "night (default), or neutral for nothing automatic.", choices="night neutral"),
    ] = None,
    exposure: Annotated[float | None, _image("EV", "Stops brighter or darker.")] = None,
    wb: Annotated[
        str | None,
        _image(
            "NAME",
            "White balance: camera (default), auto, daylight, or kelvin.",
            choices="camera auto daylight",
        ),
    ] = None,
    tint: Annotated[float | None, _image("-1..1", "Greener or more magenta.")] = None,
    denoise: Annotated[
        float | None, _image("0..2", "Less leaves grain; more is smoother. Default: 1.")
    ] = None,
    sharpen: Annotated[float | None, _image("0..2", "Default: 1 for night, 0 for neutral.")] = None,
    blacks: Annotated[float | None, _image("-1..1", "Deepen or lift the blacks.")] = None,
    shadows: Annotated[float | None, _image("-1..1", "Deepen or open the shadows.")] = None,
    highlights: Annotated[float | None, _image("-1..1", "Darken or brighten the highlights.")] = None,
    contrast: Annotated[float | None, _image("-1..1", "Flatter or stronger.")] = None,
    saturation: Annotated[float | None, _image("-1..1", "Paler or more vivid.")] = None,
    lens: Annotated[
        str | None, _sensor("auto|off", "Lens corrections. Default: auto.", choices="auto off")
    ] = None,
    dark_frame: Annotated[
        list[str] | None, _sensor("PATH", "A RAW taken with the lens capped, or a directory. Repeatable.")
    ] = None,
    flat_frame: Annotated[
        list[str] | None, _sensor("PATH", "A RAW of an evenly lit surface, or a directory. Repeatable.")
    ] = None,
    black: Annotated[float | None, _sensor("LEVEL", "Replace the file's black level.")] = None,
    white: Annotated[float | None, _sensor("LEVEL", "Replace the file's white level.")] = None,
    merge: Annotated[
        bool, _merge(None, "Merge all inputs into -o FILE, or else each burst or bracket.", "--merge")
    ] = False,
    align: Annotated[
        str | None, _merge("NAME", "auto (default), scene or stars.", choices="auto scene stars")
    ] = None,
    reference: Annotated[str | None, _merge("FILE", "The frame to align to. Default: the sharpest.")] = None,
    recursive: Annotated[bool, _batch(None, "Include subdirectories.", "--recursive", "-r")] = False,
    sequence: Annotated[
        bool, _batch(None, "Remove a time-lapse's flicker. With -o FILE.mp4, write a video.", "--sequence")
    ] = False,
    fps: Annotated[float | None, _batch("RATE", "Frames per second of a video. Default: 24.")] = None,
    gallery: Annotated[
        bool, _batch(None, "Write gallery.html, with before/after sliders.", "--gallery")
    ] = False,
    report: Annotated[str | None, _batch("FILE", "Write each input's outcome as JSON; - for stdout.")] = None,
    model: Annotated[str, _engine("NAME", "fast, paper, or a weights file.", choices="fast paper")] = "fast",
    device: Annotated[
        str, _engine("NAME", "auto, cpu, cuda, cuda:N, mps or webgpu.", choices="auto cpu cuda mps webgpu")
    ] = "auto",
    tile: Annotated[int | None, _engine("PIXELS", "Tile edge. Smaller takes less memory.")] = None,
) -> None:
    """Render RAW files to finished images. Run it again to resume."""
    # Tiles and files already keep the cores busy, and NumPy's own threads would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(_skip_final_collection)
    from nightrender.batch.options import BatchOptions
    from nightrender.batch.run import BatchRunner
    from nightrender.cli.progress import ProgressDisplay
    from nightrender.cli.summary import print_summary
    from nightrender.distributed import DistributedContext
    from nightrender.encoding import Output
    from nightrender.presets import load_preset, update_settings
    from nightrender.weights.serialization import resolve_weights_path

    if "" in (preset, model):
        raise UsageError(f"the name given as {'--preset' if preset == '' else '--model'} is empty")
    output_values = _select_given_values(ctx.params, Output)
    if color_space is not None:
        output_values["color_space"] = color_space.lower()
    options = BatchOptions(
        inputs,
        destination,
        update_settings(
            load_preset(preset) if preset else Settings(), _select_given_values(ctx.params, Settings)
        ),
        Output(**output_values),
        recursive=recursive,
        overwrite=overwrite,
        sequence=sequence,
        gallery=gallery,
        report=None if report == _STDOUT_NAME else report,
        merge=merge,
    )
    context = DistributedContext.from_environment()
    if not context.has_store:  # a rank that waits in torchrun's store cannot run a Python handler
        previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        ctx.call_on_close(partial(signal.signal, signal.SIGTERM, previous_handler))
    read_paths: list[FilePath] = [resolve_weights_path(model), *([preset] if preset else [])]
    with closing(ProgressDisplay(show_bar=context.local_rank == 0)) as display:
        runner = BatchRunner(
            options, ctx.obj, context=context, progress=display.update, read_paths=read_paths
        )
        try:
            runner.run_batch(partial(_load_pipeline, model, device, tile, context))
        finally:
            display.close()
            if runner.report is not None:
                print_summary(runner.report, context, as_json=report == _STDOUT_NAME)
    raise typer.Exit(1 if runner.report is not None and runner.report.counts["failed"] else 0)


def _select_given_values(values: dict[str, Any], options_class: Any) -> dict[str, Any]:
    """Return those of the command's `values` that were given and are fields of the dataclass."""
    selected = {field.name: values[field.name] for field in fields(options_class)}
    return {name: value for name, value in selected.items() if not _is_omitted(value)}


def _is_omitted(value: object) -> bool:
    return value is None or value is False or value in ((), [])


def _load_pipeline(model: str, device: str, tile: int | None, context: DistributedContext) -> Pipeline:
    from nightrender.batch.ranks import select_rank_device
    from nightrender.rendering.pipeline import Pipeline

    pipeline = Pipeline(model, select_rank_device(device, context), tile)
    for note in pipeline.notes if context.is_main else ():
        print_stderr(f"note: {note}")
    return pipeline


def _skip_final_collection() -> None:
    """Save 0.1 s at exit. Not with torch loaded, whose extensions would report the objects as leaks."""
    if "torch" not in sys.modules:
        gc.freeze()
