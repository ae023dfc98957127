"""Print the measures of `testkit.artifacts` as a Markdown table, with one column for each model.

python -m benchmarks.faults [MODEL...] [--only general|real-noise] [--night-set DIRECTORY] [--real RAW...]
"""

import argparse
from functools import partial
from pathlib import Path

from nightrender import Renderer
from testkit import artifacts
from testkit.simulate import MILD_NOISE, STRONG_NOISE


def measure_general_artifacts(renderer, scene_sets, real_paths):
    """Yield (row name, values)."""
    star_retention, hot_pixel_error = artifacts.measure_stars_and_hot_pixels(renderer)
    yield "Star peak retention", [star_retention]
    yield "Worst hot pixel error", [hot_pixel_error]
    yield "Sky mottling", [artifacts.measure_sky_mottling(renderer)]
    yield (
        "Shadow cast: plain, clipped at black",
        [artifacts.measure_shadow_cast(renderer, c) for c in (False, True)],
    )
    yield "Lamp roughness", [artifacts.measure_lamp_roughness(renderer)]
    yield "Texture retention", [artifacts.measure_texture_retention(renderer)]
    for path in real_paths:
        yield f"Detail loss in {path.name}", [artifacts.measure_detail_loss(renderer, path)]
    for title, scenes in scene_sets.items():
        yield f"{title}: noiseless, dB over AHD", [artifacts.measure_gain_over_ahd(renderer, scenes)]
        gaps = [
            artifacts.measure_sensor_gaps(renderer, scenes, noise) for noise in (MILD_NOISE, STRONG_NOISE)
        ]
        for name in artifacts.OTHER_SENSORS:
            yield f"{title}: {name}, dB over Bayer at mild, strong noise", [gap[name] for gap in gaps]


def measure_real_noise_artifacts(renderer):
    """Yield (row name, values), with one value for each noise band where a row depends on it."""
    bands = artifacts.NOISE_LEVELS
    for sensor, pattern in {"Bayer": "RGGB", **artifacts.OTHER_SENSORS}.items():
        for name, measure in (
            ("correlated noise", artifacts.measure_correlated_noise),
            ("hot pixel pairs", artifacts.measure_hot_pixel_pairs),
            ("adjacent hot pixels", partial(artifacts.measure_hot_pixel_pairs, distance=1)),
            ("clipping grid", artifacts.measure_clipping_grid),
            ("PSNR in colored light", artifacts.measure_colored_light),
            ("small lights' flux", artifacts.measure_small_lights),
        ):
            yield f"{sensor}: {name}", [measure(renderer, band, pattern) for band in bands]
        color, false_light = zip(
            *(artifacts.measure_faint_stars(renderer, b, pattern) for b in bands), strict=True
        )
        yield f"{sensor}: faint stars' color", color
        yield f"{sensor}: false light between stars", false_light
        scene = artifacts.load_photos()[0]
        yield f"{sensor}: variance map gap", artifacts.measure_variance_map_gap(renderer, scene, pattern)


def measure_model(model, arguments):
    renderer = Renderer(model)
    if arguments.only != "real-noise":
        scene_sets = {"Photos": artifacts.load_photos()}
        if arguments.night_set:
            scene_sets["Night set"] = artifacts.load_night_scenes(arguments.night_set)
        yield from measure_general_artifacts(renderer, scene_sets, arguments.real)
    if arguments.only != "general":
        yield from measure_real_noise_artifacts(renderer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["fast", "paper"])
    parser.add_argument("--only", choices=["general", "real-noise"])
    parser.add_argument("--night-set", type=Path)
    parser.add_argument("--real", type=Path, nargs="+", default=[])
    arguments = parser.parse_args()
    for row in zip(*(measure_model(model, arguments) for model in arguments.models), strict=True):
        cells = (", ".join(f"{value:.3g}" for value in values) for _, values in row)
        print("|", row[0][0], "|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
