"""On CUDA a step is replayed as one graph. The conditions for capture are checked on every machine."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nightrender.training.recipes import RECIPES
from nightrender.training.setup import TrainingRun, build_trainer
from nightrender.weights.serialization import read_weights
from tests.training.runs import build_test_trainer

RECIPE = RECIPES["fast-gpu"].override(compile=False)


class OperationRecorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.names.add(operation.overloadpacket.__name__)
        return operation(*arguments, **options or {})


@pytest.mark.parametrize("optimizer", ["muon", "soap"])
def test_step_has_no_host_synchronization_or_upload(tmp_path, optimizer):
    recipe = RECIPE.override(batch_size=4, crop_size=16, optimizer=optimizer, precision="fp32")
    trainer = build_test_trainer(None, tmp_path, recipe)
    with OperationRecorder() as recorder:
        trainer.runner.train_on_batch(trainer.task.load_batch(0))
    assert "convolution_backward" in recorder.names
    assert not recorder.names & {"_local_scalar_dense", "nonzero", "lift_fresh", "linalg_qr"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize(("optimizer", "precision"), [("muon", "bf16"), ("soap", "fp16")])
def test_replayed_steps_learn_and_resume(tmp_path, optimizer, precision):
    scores = []
    for steps in (20, 300):
        recipe = RECIPE.override(
            steps=steps, batch_size=16, crop_size=64, optimizer=optimizer, precision=precision
        )
        trainer = build_trainer(TrainingRun("fast-gpu", recipe, None, tmp_path), torch.device("cuda"))
        assert trainer.global_step == 20 * len(scores)
        trainer.fit()
        scores.append(read_weights(trainer.output.model_path).metadata["validation_psnr"])
    assert scores[1] > scores[0] + 3
