import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from nightrender.errors import DeviceError, OutputError, UsageError
from nightrender.models.phvi_ispnet import PHVIISPNet
from nightrender.training.recipes import RECIPES
from nightrender.weights.serialization import read_weights
from testkit.dng import sample_mosaic, write_dng
from tests.data.pairs import make_smooth_image, write_pairs
from tests.training.runs import TINY_RECIPE, build_test_trainer, train_weights

TWO_STEPS = TINY_RECIPE.override(steps=2)


def inject_nan_batches(trainer, steps):
    load_batch = trainer.task.load_batch
    trainer.task.load_batch = lambda step: tuple(
        x * (math.nan if step in steps else 1) for x in load_batch(step)
    )


def test_epoch_takes_each_training_pair_once(pairs_directory, tmp_path):
    task = build_test_trainer(pairs_directory, tmp_path).task
    for epoch in range(4):
        assert {task.select_crop(3 * epoch + index)[0] for index in range(3)} == set(task.training)
    assert not set(task.training) & set(task.held_out)


def test_input_standardization_is_invariant_to_exposure(tmp_path):
    features = []
    for name, gain in (("bright", 1), ("dark", 1 / 32)):
        directory = write_pairs(tmp_path / name, 2)
        for index in range(2):
            samples = sample_mosaic(make_smooth_image(index)) * 65535 * gain
            write_dng(directory / f"{index}.dng", samples.astype("uint16"))
        trainer = build_test_trainer(directory, tmp_path / f"{name}-run", TINY_RECIPE.override(crop_size=32))
        features.append(trainer.network.stem.input_convs["packed"](trainer.task.load_batch(0)[0]))
    torch.testing.assert_close(*features, atol=0.02, rtol=0)
    assert features[0].std() > 0.2


def test_non_finite_step_is_skipped(pairs_directory, tmp_path):
    trainer = build_test_trainer(pairs_directory, tmp_path)
    inject_nan_batches(trainer, {1, 5})
    trainer.fit()
    assert trainer.runner.optimizer.state["steps"] == 4
    restored = build_test_trainer(pairs_directory, tmp_path).runner.get_state()
    assert all(value.isfinite().all() for value in restored.values())


def test_diverged_run_keeps_last_valid_files(pairs_directory, tmp_path):
    trainer = build_test_trainer(pairs_directory, tmp_path)
    with pytest.raises(DeviceError, match="last checkpoint is kept"):
        trainer.fit(lambda step, _: setattr(trainer.runner.optimizer, "weight_decay", 1e30 * (step >= 2)))
    assert build_test_trainer(pairs_directory, tmp_path).global_step == 2
    assert PHVIISPNet.from_pretrained(trainer.output.model_path)(torch.rand(1, 4, 8, 8)).rgb.isfinite().all()


def test_run_without_applied_steps_writes_no_model(pairs_directory, tmp_path):
    trainer = build_test_trainer(pairs_directory, tmp_path)
    inject_nan_batches(trainer, range(6))
    with pytest.raises(DeviceError, match="finite"):
        trainer.fit()
    assert not trainer.output.model_path.exists()


def test_invalid_output_directory_is_refused(tmp_path):
    with pytest.raises(OutputError, match="too long"):
        build_test_trainer(None, tmp_path / ("a" * 300))


def test_refiner_is_added_alone_and_then_trains_with_other_layers(tmp_path):
    weights = train_weights(None, tmp_path / "general", TWO_STEPS)
    for layers in ("last_stage", "all"):
        recipe = TWO_STEPS.override(noise_band="low", trained_layers=layers)
        weights = train_weights(None, tmp_path / layers, recipe, start=weights)
        assert weights.bands["low"]["refiner.residual_gain.weight"].any()
        assert all(key.startswith("refiner.") for key in weights.bands["low"]) == (layers == "last_stage")


def test_band_starts_from_nearest_band_and_keeps_other_sets(tmp_path):
    before = train_weights(None, tmp_path / "general", TWO_STEPS)
    for band, nearest in (("low", None), ("high", "low"), ("clean", "low")):
        trainer = build_test_trainer(None, tmp_path / band, TWO_STEPS.override(noise_band=band), start=before)
        np.testing.assert_equal(dict(trainer.network.state_dict()), before.select_band(nearest).tensors)
        trainer.fit()
        after = read_weights(trainer.output.model_path)
        np.testing.assert_equal(after.tensors, before.tensors)
        np.testing.assert_equal({name: after.bands[name] for name in before.bands}, before.bands)
        assert after.bands[band]["stem.input_convs.bayer.weight"].dtype == np.float16
        assert not any(
            key.startswith(("stem.cfa_adapter", "stem.input_convs.rgb")) for key in after.bands[band]
        )
        before = after

    # Bands would take precedence over a newly trained general set, so they are dropped.
    assert not train_weights(None, tmp_path / "again", TWO_STEPS, start=before).bands


def test_band_requires_scenes_and_starting_weights(pairs_directory, tmp_path):
    for data, start in ((None, None), (pairs_directory, read_weights("fast"))):
        with pytest.raises(UsageError, match="band"):
            build_test_trainer(data, tmp_path, TINY_RECIPE.override(noise_band="low"), start=start)
    with pytest.raises(UsageError, match="clean, low, medium, high"):
        TINY_RECIPE.override(noise_band="loud")


def test_fine_tune_inherits_weights_and_training_fingerprints(pairs_directory, tmp_path):
    start = train_weights(pairs_directory, tmp_path / "first", TWO_STEPS)
    other_pairs = write_pairs(tmp_path / "other", 2, seed=10)
    trainer = build_test_trainer(other_pairs, tmp_path / "second", RECIPES["quick"], start=start)
    np.testing.assert_equal(dict(trainer.network.state_dict()), start.tensors)
    assert set(trainer.output.metadata["split"]["seen"]) > set(start.metadata["split"]["seen"])


def test_fine_tune_on_pairs_replaces_detail_head_and_keeps_trunk(pairs_directory, tmp_path):
    config = replace(TWO_STEPS.architecture, stem_block=False, cfa_gating=True, detail_width=4)
    start = train_weights(None, tmp_path / "scenes", replace(TWO_STEPS, architecture=config))
    trainer = build_test_trainer(pairs_directory, tmp_path / "pairs", TWO_STEPS, start=start)
    assert trainer.network.detail_head is None
    key = "levels.down.hv.mix.weight"
    np.testing.assert_equal(trainer.network.state_dict()[key].numpy(), start.tensors[key])
    assert trainer.runner.run_step(0)["finite"] == 1
