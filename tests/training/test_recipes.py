import math

import pytest

from nightrender.errors import UsageError
from nightrender.training.recipes import ABLATIONS, RECIPES
from nightrender.weights.config import NetworkConfig
from nightrender.weights.serialization import read_weights
from tests.training.runs import build_test_trainer


def test_ntire_recipe_has_published_settings():
    recipe = RECIPES["ntire"].resolve_steps(800)
    assert (recipe.crop_size, recipe.batch_size, recipe.optimizer) == (768, 2, "adamw")
    assert (recipe.steps, recipe.warmup_steps, recipe.architecture) == (2500 * 400, 3 * 400, NetworkConfig())
    quarter = 1200 + (recipe.steps - 1200) // 4
    rates = [recipe.compute_learning_rate(step) for step in (599, 1200, quarter, recipe.steps - 1)]
    assert rates == pytest.approx([1e-4, 2e-4, 1e-5 + 1.9e-4 * (1 + math.cos(math.pi / 4)) / 2, 1e-5])


def test_each_ablation_adds_one_component():
    recipes = [RECIPES[name] for name in ABLATIONS]
    rows = [
        (r.architecture.stem_width > 0, r.architecture.wavelets, r.loss.fdm > 0, r.loss.alpha)
        for r in recipes
    ]
    assert rows == [tuple(component < row for component in range(4)) for row in range(5)]


@pytest.mark.parametrize("name", ABLATIONS[:3])
def test_ablated_architecture_takes_a_step(pairs_directory, tmp_path, name):
    recipe = RECIPES[name].override(steps=1, batch_size=1, crop_size=16, precision="fp32")
    metrics = build_test_trainer(pairs_directory, tmp_path, recipe).runner.run_step(0)
    assert metrics["finite"] == 1


@pytest.mark.parametrize("name", [name for name, recipe in RECIPES.items() if recipe.trained_layers != "all"])
def test_partial_recipe_changes_only_its_layers_of_shipped_weights(tmp_path, name):
    recipe = RECIPES[name].override(steps=1, batch_size=1, crop_size=16)
    trainer = build_test_trainer(None, tmp_path, recipe, start=read_weights(recipe.start))
    before = {key: value.clone() for key, value in trainer.network.state_dict().items()}
    trainer.runner.run_step(0)
    changed = [key for key, value in trainer.network.state_dict().items() if not value.equal(before[key])]
    markers = {"mosaic": ("mosaic", "cfa_"), "last_stage": ("refiner", "detail_head")}[recipe.trained_layers]
    assert changed and all(any(marker in key for marker in markers) for key in changed)


def test_overrides_reach_schedule_and_loss():
    recipe = RECIPES["ntire"].override_loss(["fdm=0", "alpha=0"])
    recipe = recipe.override(steps=30, learning_rate=1e-3, seed=None).resolve_steps(800)
    assert (recipe.steps, recipe.warmup_steps, recipe.learning_rate, recipe.seed) == (30, 10, 1e-3, 0)
    assert (recipe.loss.fdm, recipe.loss.alpha, recipe.loss.l1) == (0, False, 1)


@pytest.mark.parametrize("assignment", ["fdm", "vgg=1", "l1=-1", "l1=nan"])
def test_invalid_loss_assignment_is_named(assignment):
    with pytest.raises(UsageError, match=assignment):
        RECIPES["quick"].override_loss([assignment])


def test_steps_and_epochs_are_mutually_exclusive():
    with pytest.raises(UsageError, match="not both"):
        RECIPES["quick"].override(steps=1, epochs=1)
