"""Builds a trainer from a data directory and a recipe. Invalid combinations are refused here."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from nightrender.data.cache import prepare_cache
from nightrender.data.layout import Pair, PairSet, find_pairs, find_unpaired_images
from nightrender.data.split import Split, build_split_record, split_by_fraction, split_by_list
from nightrender.data.synthetic.procedural import draw_night_scene
from nightrender.data.synthetic.scenes import read_scene
from nightrender.distributed import DistributedContext
from nightrender.errors import InputError, OutputError, UsageError
from nightrender.filesystem import atomic_write, clear_partial_files, translate_output_errors
from nightrender.frame import AnyArray
from nightrender.models.loading import save_noise_band, save_weights
from nightrender.models.phvi_ispnet import PHVIISPNet
from nightrender.training.checkpoint import CHECKPOINT_NAME, Checkpoint, read_checkpoint
from nightrender.training.fdm import ViTFeatureExtractor
from nightrender.training.losses import PHVILoss
from nightrender.training.pairs import PairsTask
from nightrender.training.recipes import Recipe
from nightrender.training.tasks import SyntheticTask, Task
from nightrender.training.trainer import MODEL_NAME, RunOutput, Trainer
from nightrender.weights.config import NetworkConfig, make_paired_config
from nightrender.weights.noise_bands import find_nearest_band
from nightrender.weights.serialization import Weights

_GENERATED_SCENE_COUNT, _GENERATED_HELD_OUT_COUNT, _GENERATED_SCENE_SIZE = 24, 2, 384
#: State dict key prefixes of the layers that serve one input kind alone.
_MOSAIC_LAYERS = ("stem.cfa_", "detail_head.embed.mosaic.", "detail_head.filters.mosaic.")
_RGB_LAYERS = ("stem.input_convs.rgb.", "detail_head.embed.rgb.", "detail_head.filters.rgb.")
#: The layers whose outputs are summed into the trunk's color.
_COLOR_LAYERS = ("stem.to_rgb.", "head_hv.", "head_i.")

#: Called with the total number of pairs each time one has been cached.
CacheCallback = Callable[[int], None]


@dataclass(frozen=True)
class TrainingRun:
    recipe_name: str
    recipe: Recipe
    #: Pairs or clean scenes; None generates scenes.
    data_directory: Path | None
    output_directory: Path
    #: Weights to fine-tune. Their architecture replaces the recipe's.
    start: Weights | None = None
    #: A list of the images to hold out, which replaces the recipe's fraction.
    split_path: Path | None = None
    #: Where prepared pairs are stored; by default under `output_directory`.
    cache_directory: Path | None = None


class _TrainingData(NamedTuple):
    task: Task
    image_count: int
    metadata: dict[str, Any]
    #: A hash of the training files' contents; None for generated scenes.
    digest: str | None


def build_trainer(
    run: TrainingRun, device: torch.device, on_cached: CacheCallback = lambda _: None
) -> Trainer:
    """Read the data, build the network, and resume from the output directory's checkpoint if it has one.

    Raises:
        UsageError: If the recipe does not suit the data, the starting weights or the checkpoint.
        FileError: If the data, the checkpoint or the output directory is unusable.
    """
    recipe, context = run.recipe, DistributedContext.from_torchrun()
    if recipe.batch_size % context.world_size:
        raise UsageError(
            f"--batch must be a multiple of the {context.world_size} processes, not {recipe.batch_size}"
        )
    excluded = [run.output_directory, run.cache_directory]
    pairs = find_pairs(run.data_directory, excluded) if run.data_directory else None
    if pairs and recipe.trained_layers != "all":
        raise UsageError(f"--recipe {run.recipe_name} trains on clean scenes, not on pairs")
    start, config = _resolve_start(run, pairs)

    checkpoint = _read_existing_checkpoint(run.output_directory) if context.is_main else None
    # A resumed run keeps its architecture, even if an upgrade has changed that of the shipped weights.
    configs = [checkpoint.config if checkpoint else config]
    if context.world_size > 1:
        torch.distributed.broadcast_object_list(configs)
    config = configs[0]

    features = ViTFeatureExtractor(recipe.fdm_model, recipe.fdm_image_size) if recipe.loss.fdm else None
    batch_size = recipe.batch_size // context.world_size
    if pairs:
        data = _load_pairs(run, pairs, batch_size, device, on_cached)
    else:
        data = _load_scenes(run, batch_size, device)
    recipe = recipe.resolve_steps(data.image_count)

    torch.manual_seed(recipe.seed)
    network = _build_network(config, data.task, start)
    _freeze_layers(network, run)
    metadata = data.metadata | _describe_recipe(run, recipe)
    output = RunOutput(
        run.output_directory,
        metadata,
        identity=_build_identity(metadata, data.digest),
        save_model=_select_model_writer(run, config),
        # `bench` scores the held-out pairs, so they must not select the weights.
        keep_best=not pairs,
    )
    trainer = Trainer(network, data.task, PHVILoss(recipe.loss, features), recipe, device, output)
    trainer.resume(checkpoint)
    return trainer


def write_held_out_list(output: RunOutput) -> None:
    """Write the names of the held-out pairs, if there are any, to held-out.txt, for `--split`."""
    if names := output.metadata.get("split", {}).get("held_out"):
        with atomic_write(output.directory / "held-out.txt", overwrite=True) as file:
            file.write("".join(f"{name}\n" for name in names).encode(errors="surrogateescape"))


def _resolve_start(run: TrainingRun, pairs: PairSet | None) -> tuple[Weights | None, NetworkConfig]:
    """Return the set of weights to start from, and the architecture of a new run."""
    start, band = run.start, run.recipe.noise_band
    config = start.config if start else run.recipe.architecture
    if band:
        if pairs or not start or config.output != "linear":
            raise UsageError(
                "--band needs clean scenes, and --from weights that were trained on clean scenes"
            )
        start = start.select_band(find_nearest_band(band, start.bands))
        needs_refiner = run.recipe.trained_layers == "last_stage" and not config.detail_width
        return start, replace(config, refiner=start.config.refiner or needs_refiner)
    if pairs:
        return start, make_paired_config(config, 1 if pairs.is_ntire else 2)
    if not config.stem_width:
        raise UsageError("plain HVI-CIDNet cannot demosaic, so it trains on pairs only")
    return start, replace(config, output="linear", scale=2)


def _read_existing_checkpoint(directory: Path) -> Checkpoint | None:
    """Return None if there is no checkpoint, or one without any steps, which a new run may replace."""
    with translate_output_errors(directory):
        if not (directory / CHECKPOINT_NAME).exists():
            if (directory / MODEL_NAME).exists():
                cause = "already exists, with no checkpoint to resume; choose a new output directory"
                raise OutputError(directory / MODEL_NAME, cause)
            return None
    clear_partial_files(directory)
    checkpoint = read_checkpoint(directory / CHECKPOINT_NAME)
    return checkpoint if checkpoint.global_step else None


def _select_model_writer(run: TrainingRun, config: NetworkConfig) -> Callable[..., None]:
    """A band's set is written among the starting file's other sets, if it still has their architecture."""
    start, band = run.start, run.recipe.noise_band
    if band and start and replace(config, refiner=start.config.refiner) == start.config:
        return partial(save_noise_band, start, band)
    return save_weights


def _build_network(config: NetworkConfig, task: Task, start: Weights | None) -> PHVIISPNet:
    """Copy each tensor of `start` that fits. With another output kind or scale, the outer layers are new."""
    network = PHVIISPNet(config)
    # Not for the publication's stem: its LayerNorm needs the biases to distinguish dark from bright.
    if isinstance(task, PairsTask) and network.stem and config.lightweight:
        task.standardize_input_conv(cast(torch.nn.Conv2d, network.stem.input_convs["packed"]))
    if start is None:
        return network
    # Without its detail head, a network needs other values in these layers, even if their shapes match.
    skipped = _COLOR_LAYERS if start.config.detail_width != config.detail_width else ()
    for key, value in network.state_dict().items():
        if key in start.tensors and start.tensors[key].shape == value.shape and not key.startswith(skipped):
            value.copy_(torch.tensor(start.tensors[key]))
    return network


def _freeze_layers(network: PHVIISPNet, run: TrainingRun) -> None:
    prefixes = {"all": ("",), "mosaic": _MOSAIC_LAYERS, "last_stage": ("refiner.", "detail_head.")}
    trained = prefixes[run.recipe.trained_layers]
    frozen = (*_MOSAIC_LAYERS, *_RGB_LAYERS) if run.recipe.noise_band else ()
    for key, parameter in network.named_parameters():
        parameter.requires_grad_(key.startswith(trained) and not key.startswith(frozen))
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise UsageError(f"--recipe {run.recipe_name} trains layers that this network and --band do not use")


def _describe_recipe(run: TrainingRun, recipe: Recipe) -> dict[str, Any]:
    """Return the recipe's part of the weights' metadata. Its keys are a stored format."""
    weights = recipe.loss
    loss: dict[str, Any] = {
        "l1": weights.l1,
        "ssim": weights.ssim,
        "edge": weights.edge,
        "hvi": weights.hvi,
        "delta_e": weights.delta_e,
        "fdm": weights.fdm,
        "alpha": weights.alpha,
        "rms": weights.rms,
        "grid": weights.grid,
    }
    if weights.fdm:
        loss |= {"fdm_model": recipe.fdm_model, "fdm_side": recipe.fdm_image_size}
    return {
        "recipe": f"{run.recipe_name} --band {recipe.noise_band}" if recipe.noise_band else run.recipe_name,
        "fine_tuned_from": run.start and run.start.origin,
        "batch": recipe.batch_size,
        "loss": loss,
        "schedule": {
            "steps": recipe.steps,
            "rate": recipe.learning_rate,
            "final_rate": recipe.final_learning_rate,
            "warm_up": recipe.warmup_steps,
            "decay": recipe.decay,
            "optimiser": recipe.optimizer,
            "weight_decay": recipe.weight_decay,
            "max_norm": recipe.max_gradient_norm,
            "seed": recipe.seed,
            "precision": recipe.precision,
        },
    }


def _build_identity(metadata: dict[str, Any], data_digest: str | None) -> dict[str, Any]:
    """Return what a resumed run may not change. The length, the learning rate and the precision may."""
    identity = {
        key: metadata.get(key) for key in ("recipe", "fine_tuned_from", "data", "split", "batch", "crop")
    }
    identity |= {"data_digest": data_digest, "optimizer": metadata["schedule"]["optimiser"]}
    return identity | {f"loss.{name}": value for name, value in metadata["loss"].items()}


def _hash_images(pairs: Iterable[Pair]) -> str:
    """Return a hash of the contents of the pairs' target images, whatever their names."""
    digests = sorted(hashlib.sha256(pair.target.read_bytes()).digest() for pair in pairs)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def _split_pairs(run: TrainingRun, pairs: Sequence[Pair]) -> Split:
    if run.split_path is None:
        return split_by_fraction(pairs, run.recipe.held_out_fraction)
    split = split_by_list(pairs, run.split_path)
    if not split.training:
        raise InputError(run.split_path, "holds out every image, and leaves none to train on")
    return split


def _load_pairs(
    run: TrainingRun, pair_set: PairSet, batch_size: int, device: torch.device, on_cached: CacheCallback
) -> _TrainingData:
    split = _split_pairs(run, pair_set.pairs)
    cache_directory = run.cache_directory or run.output_directory / "cache"
    cached = prepare_cache(pair_set, cache_directory, lambda: on_cached(len(pair_set.pairs)))
    training, held_out = ([cached[pair] for pair in part] for part in split)
    task = PairsTask(
        training,
        held_out,
        batch_size=batch_size,
        crop_size=run.recipe.crop_size,
        seed=run.recipe.seed,
        device=device,
    )
    metadata = {
        "data": "pairs",
        "crop": task.packed_crop_size * training[0].scale,
        "split": build_split_record(pair_set, split, run.start.metadata if run.start else {}),
    }
    return _TrainingData(task, len(training), metadata, _hash_images(split.training))


def _load_scenes(run: TrainingRun, batch_size: int, device: torch.device) -> _TrainingData:
    recipe = run.recipe
    if run.data_directory:
        split = _split_pairs(run, find_unpaired_images(run.data_directory, [run.output_directory]).pairs)
        training, held_out = ([read_scene(pair.target).astype(np.float16) for pair in part] for part in split)
        digest = _hash_images(split.training)
    else:
        training, held_out, digest = _generate_scenes(0, _GENERATED_SCENE_COUNT), [], None
    task = SyntheticTask(
        training,
        held_out or _generate_scenes(_GENERATED_SCENE_COUNT, _GENERATED_HELD_OUT_COUNT),
        batch_size=batch_size,
        crop_size=recipe.crop_size,
        device=device,
        mosaic_fraction=0 if recipe.noise_band else recipe.mosaic_fraction,
        rgb_fraction=0 if recipe.noise_band else recipe.rgb_fraction,
        flat_fraction=recipe.flat_fraction,
        noise_band=recipe.noise_band,
    )
    metadata: dict[str, Any] = {
        "data": "scenes" if run.data_directory else "generated scenes",
        "scenes": len(training),
        "crop": recipe.crop_size,
    }
    if run.start and "split" in run.start.metadata:
        metadata["split"] = {"seen": run.start.metadata["split"]["seen"]}
    return _TrainingData(task, len(training), metadata, digest)


def _generate_scenes(first_seed: int, count: int) -> list[AnyArray]:
    seeds = range(first_seed, first_seed + count)
    return [draw_night_scene(np.random.default_rng(seed), _GENERATED_SCENE_SIZE) for seed in seeds]
