import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nightrender.errors import OutputError, UsageError, WeightsError
from nightrender.training.checkpoint import CHECKPOINT_NAME, read_checkpoint, write_checkpoint
from nightrender.training.recipes import RECIPES
from nightrender.weights.serialization import read_weights
from tests.training.runs import TINY_RECIPE, build_test_trainer, train_weights, write_scenes

#: Version 1 checkpoints of three steps of the `quick` recipe, written by release 1b3ddb4.
FIXTURES = Path(__file__).parents[1] / "fixtures/checkpoints"
ONE_STEP = TINY_RECIPE.override(steps=1)


def interrupt_at_step_4(step, _):
    if step >= 4:
        raise KeyboardInterrupt


@pytest.mark.parametrize(("uses_pairs", "precision"), [(True, "fp32"), (True, "fp16"), (False, "bf16")])
def test_resumed_run_matches_uninterrupted_run(pairs_directory, tmp_path, uses_pairs, precision):
    recipe = TINY_RECIPE.override(precision=precision)
    data = pairs_directory if uses_pairs else write_scenes(tmp_path / "scenes")
    expected = train_weights(data, tmp_path / "uninterrupted", recipe)
    with pytest.raises(KeyboardInterrupt):
        build_test_trainer(data, tmp_path / "run", recipe).fit(interrupt_at_step_4)
    resumed = build_test_trainer(data, tmp_path / "run", recipe)
    assert resumed.global_step == 2
    resumed.fit()
    assert resumed.runner.optimizer.state["steps"] > 1
    assert read_weights(resumed.output.model_path).fingerprint == expected.fingerprint

    logs = EventAccumulator(str(tmp_path / "run/logs")).Reload()
    assert [event.step for event in logs.Scalars("validation_psnr")] == [2, 4, 6]
    assert logs.Images("prediction_and_target/0")


@pytest.mark.parametrize("optimizer_name", ["adamw", "muon", "soap"])
def test_version_1_checkpoint_resumes_with_aligned_optimizer_state(tmp_path, optimizer_name):
    shutil.copy(FIXTURES / f"v1-{optimizer_name}.safetensors", tmp_path / CHECKPOINT_NAME)
    recipe = RECIPES["quick"].override(steps=4, batch_size=4, crop_size=16, optimizer=optimizer_name)
    trainer = build_test_trainer(None, tmp_path, recipe)
    assert trainer.global_step == 3

    # The release took this same step. Its gradient is small, so the stored moments decide the update.
    optimizer, parameters = trainer.runner.optimizer, list(trainer.network.parameters())
    optimizer.learning_rate.fill_(1e-2)
    optimizer.step(optimizer.compute_gradient(sum(p.square().sum() for p in parameters) * 1e-4))
    expected = load_file(FIXTURES / "expected-next-step.safetensors")[optimizer_name]
    actual = torch.cat([p.detach().flatten() for p in parameters]).sort().values
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)

    trainer.fit()
    assert read_checkpoint(tmp_path / CHECKPOINT_NAME).global_step == 4


def test_resume_refuses_another_experiment_and_changes_nothing(tmp_path):
    scenes, run = write_scenes(tmp_path / "scenes"), tmp_path / "run"
    model_bytes = train_weights(scenes, run, ONE_STEP).path.read_bytes()
    for data, recipe, message in [
        (scenes, TINY_RECIPE.override_loss(["ssim=3"]), "loss.ssim 0.2, not 3"),
        (scenes, TINY_RECIPE.override(batch_size=4), "batch 3, not 4"),
        (scenes, TINY_RECIPE.override(crop_size=32), "crop 16, not 32"),
        (scenes, TINY_RECIPE.override(optimizer="soap"), "optimizer 'muon', not 'soap'"),
        (write_scenes(tmp_path / "other", seed=5), TINY_RECIPE, "data_digest"),
        (None, TINY_RECIPE, "data 'scenes', not 'generated scenes'"),
    ]:
        with pytest.raises(UsageError, match=message):
            build_test_trainer(data, run, recipe)
    assert (run / "model.safetensors").read_bytes() == model_bytes

    longer = TINY_RECIPE.override(learning_rate=1e-4, precision="fp16")
    assert build_test_trainer(scenes.rename(tmp_path / "moved"), run, longer).global_step == 1


def test_resume_refuses_another_split(pairs_directory, tmp_path):
    train_weights(pairs_directory, tmp_path, ONE_STEP)
    with pytest.raises(UsageError, match="split"):
        build_test_trainer(pairs_directory, tmp_path, TINY_RECIPE.override(held_out_fraction=0.5))


def test_run_without_steps_restarts_with_other_options(tmp_path):
    build_test_trainer(None, tmp_path)
    assert build_test_trainer(None, tmp_path, TINY_RECIPE.override(batch_size=1)).recipe.batch_size == 1


def test_mismatched_or_damaged_checkpoint_is_refused(tmp_path):
    train_weights(None, tmp_path, ONE_STEP)
    checkpoint = read_checkpoint(tmp_path / CHECKPOINT_NAME)
    renamed = {key.replace("k_logit", "exponent"): value for key, value in checkpoint.tensors.items()}
    for changes, message in [
        ({"tensors": renamed}, "hvi.exponent"),
        ({"tensors": checkpoint.tensors | {"optimizer.mean": torch.zeros(1)}}, r"optimizer.mean.*\(1,\)"),
        ({"parameter_keys": checkpoint.parameter_keys[::-1]}, "another order"),
    ]:
        write_checkpoint(replace(checkpoint, **changes))
        with pytest.raises(WeightsError, match=message):
            build_test_trainer(None, tmp_path)
    checkpoint.path.write_bytes(b"not a checkpoint")
    with pytest.raises(WeightsError, match="damaged"):
        build_test_trainer(None, tmp_path)
    checkpoint.path.unlink()
    with pytest.raises(OutputError, match="already exists"):
        build_test_trainer(None, tmp_path)


@pytest.mark.parametrize("band", [None, "low"])
def test_fine_tune_resumes_after_shipped_architecture_changes(tmp_path, band):
    shipped = read_weights("fast")
    earlier = replace(shipped, config=TINY_RECIPE.architecture, tensors={}, bands={}, fingerprint="earlier")
    recipe = TINY_RECIPE.override(noise_band=band)
    with pytest.raises(KeyboardInterrupt):
        build_test_trainer(None, tmp_path, recipe, start=earlier).fit(interrupt_at_step_4)
    with pytest.raises(UsageError, match="fine_tuned_from 'fast', not 'earlier'"):
        build_test_trainer(None, tmp_path, recipe, start=replace(earlier, path=tmp_path / "fast.safetensors"))
    resumed = build_test_trainer(None, tmp_path, recipe, start=shipped)
    assert (resumed.global_step, resumed.network.config) == (2, earlier.config)
    resumed.fit()
    assert read_weights(resumed.output.model_path).config == earlier.config
