"""Loading the images to score: from our renderer, or from another tool's directory."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from nightrender.data.images import format_size, read_image
from nightrender.data.layout import Pair, find_unpaired_images, raise_input_errors
from nightrender.data.pairs import read_pair, resample_to_target_grid
from nightrender.errors import InputError
from nightrender.filesystem import fold_name
from nightrender.frame import AnyArray
from nightrender.preprocessing.ntire_alignment import SENSOR_SIZE
from nightrender.settings import Settings

if TYPE_CHECKING:
    from nightrender.renderer import Renderer

#: Returns a pair's prediction and its reference, as (H, W, 3) uint8 sRGB of one size.
PredictionLoader = Callable[[Pair], tuple[AnyArray, AnyArray]]


def make_render_loader(renderer: Renderer, settings: Settings) -> PredictionLoader:
    """Return a loader that renders each pair's frame, with the geometry that training uses."""

    def load_prediction(pair: Pair) -> tuple[AnyArray, AnyArray]:
        frame, reference = read_pair(pair)
        return _align_prediction(renderer.render(frame, settings), pair.raw, pair, reference), reference

    return load_prediction


def make_directory_loader(directory: Path, pairs: Sequence[Pair]) -> PredictionLoader:
    """Return a loader that reads the image in `directory` with each pair's name.

    Raises:
        InputError: If a pair has no prediction, or several. Skipping it would bias the mean.
    """
    paths_by_name = defaultdict(list)
    for image in find_unpaired_images(directory).pairs:
        parts = fold_name(image.name).split("/")
        for start in range(len(parts)):  # the tool may have added leading subdirectories
            paths_by_name["/".join(parts[start:])].append(image.target)
    paths, errors = {}, []
    for pair in pairs:
        candidates = paths_by_name[fold_name(pair.name)]
        min_depth = min((len(path.parts) for path in candidates), default=0)
        matches = [path for path in candidates if len(path.parts) == min_depth]
        if len(matches) == 1:
            paths[pair] = matches[0]
        else:
            cause = "has several predictions; keep one" if matches else "has no prediction; see --split"
            errors.append(InputError(directory / pair.name, cause))
    raise_input_errors(directory, errors)

    def load_prediction(pair: Pair) -> tuple[AnyArray, AnyArray]:
        reference = read_image(pair.target)
        return _align_prediction(read_image(paths[pair]), paths[pair], pair, reference), reference

    return load_prediction


def _align_prediction(prediction: AnyArray, path: Path, pair: Pair, reference: AnyArray) -> AnyArray:
    """Resample a render of the whole NTIRE sensor to its target's grid. Any other size must match already."""
    if pair.bounds and sorted(prediction.shape[:2]) == sorted(SENSOR_SIZE):
        prediction = resample_to_target_grid(prediction, pair.bounds)
    if prediction.shape != reference.shape:
        actual, expected = format_size(prediction.shape), format_size(reference.shape)
        raise InputError(path, f"gives an image of {actual}, but {pair.target.name} is {expected}")
    return prediction
