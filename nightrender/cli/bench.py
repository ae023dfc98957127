"""nightrender bench: score renders against references."""

import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from nightrender.cli.terminal import escape_control_characters
from nightrender.errors import InputError, UsageError
from nightrender.settings import ImageSpec, Look, Settings

if TYPE_CHECKING:
    from nightrender.data.layout import PairSet


def bench(
    data: Annotated[
        Path | None,
        typer.Argument(
            help="The NTIRE 2025 data, or RAW files beside same-named images. Default: generated."
        ),
    ] = None,
    model: Annotated[str | None, Option(help="fast (the default), paper, or a weights file.")] = None,
    predictions: Annotated[Path | None, Option(help="Score this directory's images; render nothing.")] = None,
    lpips: Annotated[Literal["alex", "vgg", "none"], Option(help="The network behind LPIPS.")] = "alex",
    look: Annotated[Look | None, Option(help="Default: neutral, if the weights take a look.")] = None,
    exposure: Annotated[float, Option(help="Stops, as for render.")] = 0.0,
    split: Annotated[Path | None, Option(help="Score only the pairs that this text file names.")] = None,
    include_trained: Annotated[
        bool, Option("--include-trained", help="Also score what the weights were trained on.")
    ] = False,
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    tile: Annotated[int | None, Option(help="Tile size in pixels, as for render.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, and nothing else.")] = False,
) -> None:
    """Score images against references: PSNR, SSIM, ΔE2000 and LPIPS."""
    if predictions and (data is None or model or look or exposure or tile or include_trained):
        raise UsageError(
            "--predictions needs DATA, and takes no --model, --look, --exposure, --tile or --include-trained"
        )
    from tqdm import tqdm

    from nightrender.data.split import split_by_list
    from nightrender.evaluation.predictions import make_directory_loader, make_render_loader
    from nightrender.evaluation.scoring import EvaluationTarget, exclude_training_pairs, score_pairs
    from nightrender.evaluation.table import format_table
    from nightrender.models.devices import resolve_torch_device
    from nightrender.renderer import Renderer

    with tempfile.TemporaryDirectory(prefix="nightrender-") as temporary_directory:
        pair_set = _load_pair_set(data, predictions, Path(temporary_directory))
        pairs = split_by_list(pair_set.pairs, split).held_out if split else list(pair_set.pairs)
        if split and not pairs:
            raise InputError(split, "names no pairs")
        if predictions:
            target = EvaluationTarget(str(predictions), make_directory_loader(predictions, pairs))
        else:
            model = model or "fast"
            renderer = Renderer(model, device, tile)
            default_look = "neutral" if renderer.pipeline.has_linear_output else Settings.look
            settings = Settings(look or default_look, exposure)
            renderer.pipeline.validate_settings(settings, ImageSpec())
            metadata = renderer.pipeline.weights.metadata
            target = EvaluationTarget(model, make_render_loader(renderer, settings), metadata)
            pairs = pairs if include_trained else exclude_training_pairs(pairs, metadata)
            if not pairs:
                cause = "the weights were trained on all of these; see --include-trained"
                raise InputError(pair_set.directory, cause)
        result = score_pairs(
            target,
            pair_set,
            pairs,
            backbone=None if lpips == "none" else lpips,
            device=str(resolve_torch_device(device)),
            track_progress=lambda pairs: tqdm(pairs, unit="image", leave=False, disable=None),
        )
    if as_json:
        print(json.dumps(result.to_json(), indent=2))
    else:
        print(format_table(result, is_lpips_requested=lpips != "none", escape=escape_control_characters))


def _load_pair_set(data: Path | None, predictions: Path | None, temporary_directory: Path) -> PairSet:
    """Return the pairs in `data`, its references alone, or a generated set if `data` is None."""
    from nightrender.data.layout import find_pairs, find_unpaired_images

    if data is None:
        from nightrender.evaluation.generated import write_generated_set

        data = temporary_directory
        write_generated_set(data)
    if pair_set := find_pairs(data, [predictions]):
        return pair_set
    if predictions is None:
        raise InputError(data, "holds no RAW files to render; references alone serve for --predictions")
    return find_unpaired_images(data, [predictions])
