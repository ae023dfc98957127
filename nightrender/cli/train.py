"""nightrender train: train weights on pairs, on clean scenes, or on generated scenes."""

import os
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from nightrender.cli.terminal import escape_control_characters, print_stderr

if TYPE_CHECKING:
    from nightrender.training.trainer import Trainer

_DATA_HELP = (
    "The NTIRE 2025 data, RAW files beside same-named images, or clean scenes. Default: generated scenes."
)
_RECIPE_HELP = (
    "quick (for a CPU); gpu; fast-gpu and paper-gpu (for one large GPU); ntire (the paper's settings); "
    "ntire-cidnet, ntire-stem, ntire-wavelets and ntire-fdm (its ablations); fast, fast-wide, fast-mender, "
    "fast-long, fast-flat, fast-close, fast-band, fast-refine, corrector and paper (short stages for a CPU)."
)
_LOSS_HELP = (
    "A loss weight, such as fdm=0: l1, ssim, edge, hvi, delta_e, fdm, alpha, rms or grid. May be repeated."
)
_BAND_HELP = "Train only the weights for Bayer frames with clean, low, medium or high noise."
#: How often progress is printed when standard error is not a terminal.
_PROGRESS_LINE_INTERVAL_SECONDS = 15


def _declare_override(description: str, *names: str, minimum: float | None = None) -> typer.models.OptionInfo:
    return Option(*names, help=description, min=minimum, rich_help_panel="Recipe overrides")


def train(
    output: Annotated[
        Path, Option("--output", "-o", help="The run's directory. An unfinished run is resumed.")
    ],
    data: Annotated[Path | None, typer.Argument(help=_DATA_HELP)] = None,
    recipe_name: Annotated[str, Option("--recipe", help=_RECIPE_HELP)] = "quick",
    start: Annotated[
        str | None, Option("--from", help="Fine-tune these weights: fast, paper or a file.")
    ] = None,
    split: Annotated[Path | None, Option(help="A text file that names the images to hold out.")] = None,
    cache: Annotated[Path | None, Option(help="Where prepared pairs are stored. Default: RUN/cache.")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")] = "auto",
    steps: Annotated[int | None, _declare_override("The number of steps.", minimum=1)] = None,
    epochs: Annotated[int | None, _declare_override("The number of crops of each image.", minimum=1)] = None,
    batch: Annotated[int | None, _declare_override("Crops per step, over all processes.", minimum=1)] = None,
    crop: Annotated[int | None, _declare_override("A crop's side in output pixels.", minimum=16)] = None,
    lr: Annotated[float | None, _declare_override("The peak learning rate.", minimum=0)] = None,
    final_lr: Annotated[float | None, _declare_override("The final learning rate.", minimum=0)] = None,
    warm_up_epochs: Annotated[
        float | None, _declare_override("At most a third of the run.", minimum=0)
    ] = None,
    decay: Annotated[
        Literal["linear", "cosine"] | None, _declare_override("The learning rate schedule.")
    ] = None,
    optimizer: Annotated[
        Literal["adamw", "muon", "soap"] | None,
        _declare_override("For the dense kernels.", "--optimizer", "--optimiser"),
    ] = None,
    weight_decay: Annotated[float | None, _declare_override("Decoupled, as in AdamW.", minimum=0)] = None,
    max_norm: Annotated[
        float | None, _declare_override("Clip the gradient to this norm.", minimum=1e-6)
    ] = None,
    loss: Annotated[list[str] | None, _declare_override(_LOSS_HELP)] = None,
    band: Annotated[str | None, _declare_override(_BAND_HELP)] = None,
    fdm_model: Annotated[
        str | None, _declare_override("FDM's ViT: a Hugging Face name or a directory.")
    ] = None,
    fdm_side: Annotated[
        int | None, _declare_override("Crops are resized to this side for it.", minimum=32)
    ] = None,
    hold_out: Annotated[
        float | None, _declare_override("The fraction of images not trained on.", minimum=0)
    ] = None,
    precision: Annotated[
        Literal["auto", "bf16", "fp16", "fp32"] | None, _declare_override("Of the layers.")
    ] = None,
    compile_: Annotated[bool | None, _declare_override("On CUDA only.", "--compile/--no-compile")] = None,
    seed: Annotated[
        int | None, _declare_override("For the initial weights and the crops.", minimum=0)
    ] = None,
) -> None:
    """Train weights, and write RUN/model.safetensors for render --model and bench --model."""
    # OpenMP reads this when torch is imported. By default its idle threads spin, and on a busy CPU they
    # take the time of the thread that they wait for.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

    from tqdm import tqdm

    from nightrender.distributed import DistributedContext
    from nightrender.models.devices import resolve_torch_device
    from nightrender.training.process_group import join_process_group
    from nightrender.training.recipes import get_recipe
    from nightrender.training.setup import TrainingRun, build_trainer, write_held_out_list
    from nightrender.weights.serialization import read_weights

    recipe = get_recipe(recipe_name).override_loss(loss or ())
    recipe = recipe.override(
        start=start,
        steps=steps,
        epochs=epochs,
        batch_size=batch,
        crop_size=crop,
        learning_rate=lr,
        final_learning_rate=final_lr,
        warmup_epochs=warm_up_epochs,
        decay=decay,
        optimizer=optimizer,
        weight_decay=weight_decay,
        max_gradient_norm=max_norm,
        noise_band=band,
        fdm_model=fdm_model,
        fdm_image_size=fdm_side,
        held_out_fraction=hold_out,
        precision=precision,
        compile=compile_,
        seed=seed,
    )
    start_weights = read_weights(recipe.start) if recipe.start else None
    run = TrainingRun(recipe_name, recipe, data, output, start_weights, split, cache)
    is_main = DistributedContext.from_torchrun().is_main
    with join_process_group(resolve_torch_device(device)) as process_device:
        with tqdm(
            desc="preparing", unit="pair", delay=1, leave=False, disable=None if is_main else True
        ) as bar:

            def count_cached_pair(pair_count: int) -> None:
                bar.total = pair_count
                bar.update()

            trainer = build_trainer(run, process_device, count_cached_pair)
        if not is_main:
            trainer.fit()
            return
        write_held_out_list(trainer.output)
        _print_run_summary(trainer)
        _train_with_progress(trainer)
    from nightrender.models.export import embed_graphs

    embed_graphs(trainer.output.model_path)
    print(escape_control_characters(trainer.output.model_path))


def _print_run_summary(trainer: Trainer) -> None:
    from nightrender.training.tensorboard_logger import is_tensorboard_installed

    metadata = trainer.output.metadata
    data = metadata["data"]
    if data == "pairs":
        data = f"{len(metadata['split']['training'])} pairs ({len(metadata['split']['held_out'])} held out)"
    progress = f"{trainer.global_step} of {trainer.recipe.steps} steps done"
    print_stderr(f"recipe {metadata['recipe']} on {data}, {trainer.device}: {progress}")
    if not is_tensorboard_installed():
        print_stderr("no TensorBoard logs will be written; for those, pip install 'nightrender[train]'")


def _train_with_progress(trainer: Trainer) -> None:
    """Print a line for each validation. A terminal also shows a bar; anything else gets periodic lines."""
    from tqdm import tqdm

    steps = trainer.recipe.steps
    started_at = next_line_at = time.monotonic()
    with tqdm(
        total=steps, initial=min(trainer.global_step, steps), unit="step", leave=False, disable=None
    ) as bar:

        def print_metrics(step: int, metrics: dict[str, float]) -> None:
            nonlocal next_line_at
            now, summary = time.monotonic(), f"loss {metrics['loss']:.4f}"
            bar.set_postfix_str(summary, refresh=False)
            bar.update(step - bar.n)
            if "validation_psnr" in metrics:
                summary += f", validation {metrics['validation_psnr']:.2f} dB"
            elif not bar.disable or now < next_line_at:
                return
            bar.write(
                f"step {step} of {steps}: {summary}, {tqdm.format_interval(now - started_at)}", sys.stderr
            )
            next_line_at = now + _PROGRESS_LINE_INTERVAL_SECONDS

        trainer.fit(print_metrics)
