"""Measure each of the paper's loss terms with short fine-tunes on identical crops.

    python -m benchmarks.loss_terms SCENES WEIGHTS [--steps N] [--rows NAME...]

Each row adds one term to L1 and RMS, at its weight in the `fast-close` recipe. Scores are on held-out crops.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from nightrender.metrics.lpips import LPIPS
from nightrender.metrics.scores import average_scores, compute_scores
from nightrender.training.recipes import RECIPES
from nightrender.training.setup import TrainingRun, build_trainer
from nightrender.weights.serialization import read_weights

RECIPE = RECIPES["fast-close"].override(batch_size=8, crop_size=112, learning_rate=5e-5, validation_count=1)
TERMS = {"HVI": ["hvi"], "SSIM and edge": ["ssim", "edge"], "α": ["alpha"], "ΔE": ["delta_e"], "FDM": ["fdm"]}
ROWS = {"L1 and RMS in RGB": [], **TERMS}


def score_fine_tune(terms, scenes_directory, weights, steps, lpips):
    disabled = {name: 0 for names in TERMS.values() for name in names if name not in terms}
    recipe = RECIPE.override(steps=steps, loss=replace(RECIPE.loss, **disabled))
    with tempfile.TemporaryDirectory() as directory:
        run = TrainingRun("loss-terms", recipe, scenes_directory, Path(directory), weights)
        trainer = build_trainer(run, torch.device("cpu"))
        trainer.fit()
    with torch.no_grad():
        results = [
            trainer.task.predict(trainer.network, b) for b in trainer.task.iterate_validation_batches()
        ]
    pairs = (pair for result in results for pair in zip(result.srgb, result.target_srgb, strict=True))
    return average_scores([compute_scores(*map(quantize_image, pair), lpips) for pair in pairs])


def quantize_image(srgb):
    return (srgb.permute(1, 2, 0).clamp(0, 1) * 255).round().numpy().astype(np.uint8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("weights", type=read_weights)
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    arguments, lpips = parser.parse_args(), LPIPS("vgg")
    print("| Terms | PSNR | SSIM | ΔE | LPIPS (VGG) |")
    for row in arguments.rows:
        psnr, *others = score_fine_tune(
            ROWS[row], arguments.scenes, arguments.weights, arguments.steps, lpips
        )
        print(f"| {row} | {psnr:.2f} |", " | ".join(f"{value:.4f}" for value in others), "|", flush=True)


if __name__ == "__main__":
    main()
