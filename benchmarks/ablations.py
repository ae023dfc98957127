"""Train and score the five rows of the paper's Table 2 at one budget, through the command line.

    python benchmarks/ablations.py DATA RUNS [--lpips alex|vgg|none] [options for train]

Finished runs are not trained again, and unfinished ones resume. The table is printed as Markdown.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from nightrender.training.recipes import ABLATIONS

UNTRAINED_OPTIONS = ["--recipe", "ntire", "--loss", "fdm=0", "--steps", "1", "--lr", "0", "--final-lr", "0"]


def run_nightrender(*arguments: object) -> str:
    command = [sys.executable, "-m", "nightrender", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--lpips", default="alex")
    arguments, train_options = parser.parse_known_args()
    rows = {"untrained": UNTRAINED_OPTIONS} | {name: ["--recipe", name] for name in ABLATIONS}
    for name, options in rows.items():
        run_nightrender(
            "train",
            arguments.data,
            "-o",
            arguments.runs / name,
            "--cache",
            arguments.runs / "cache",
            *train_options,
            *options,
        )
    print(f"| Recipe | PSNR | SSIM | ΔE | LPIPS ({arguments.lpips}) |\n|---|---|---|---|---|")
    for name in rows:
        model = arguments.runs / name / "model.safetensors"
        mean = json.loads(
            run_nightrender("bench", arguments.data, "--model", model, "--lpips", arguments.lpips, "--json")
        )["mean"]
        lpips = "-" if mean["lpips"] is None else f"{mean['lpips']:.3f}"
        print(
            f"| {name} | {mean['psnr']:.2f} | {mean['ssim']:.3f} | {mean['delta_e']:.2f} | {lpips} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
