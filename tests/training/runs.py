"""Short training runs of a small network."""

from dataclasses import replace

import imageio.v3 as iio
import torch

from nightrender.training.recipes import RECIPES
from nightrender.training.setup import TrainingRun, build_trainer
from nightrender.weights.serialization import read_weights
from testkit.networks import TINY_CONFIG
from tests.data.pairs import encode_srgb8, make_smooth_image

TINY_RECIPE = RECIPES["quick"].override(
    architecture=replace(TINY_CONFIG, cfa_adapter_width=4),
    steps=6,
    batch_size=3,
    crop_size=16,
    precision="fp32",
)


def build_test_trainer(data_directory, output_directory, recipe=TINY_RECIPE, name="quick", **options):
    """Return a CPU trainer that validates, and so writes a checkpoint, three times."""
    run = TrainingRun(name, recipe, data_directory, output_directory, **options)
    trainer = build_trainer(run, torch.device("cpu"))
    trainer.recipe = replace(trainer.recipe, validation_count=3)
    return trainer


def train_weights(*arguments, **options):
    trainer = build_test_trainer(*arguments, **options)
    trainer.fit()
    return read_weights(trainer.output.model_path)


def write_scenes(directory, seed=0):
    directory.mkdir(exist_ok=True)
    for index in range(2):
        iio.imwrite(directory / f"{index}.png", encode_srgb8(make_smooth_image(seed + index)))
    return directory
