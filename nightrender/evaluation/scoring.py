"""Scoring a dataset, with notes on how far the scores can be compared with others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nightrender.data.images import format_size
from nightrender.data.layout import Pair, PairSet
from nightrender.data.split import get_trained_fingerprints
from nightrender.errors import InputError, WeightsError
from nightrender.evaluation.predictions import PredictionLoader
from nightrender.evaluation.published import TABLE_1
from nightrender.metrics.lpips import LPIPS, MIN_IMAGE_SIZE, Backbone
from nightrender.metrics.scores import Scores, average_scores, compute_scores


@dataclass(frozen=True)
class EvaluationTarget:
    """The model or the directory of predictions that is scored."""

    name: str
    load_prediction: PredictionLoader
    #: The training metadata of the weights; None for another tool's images.
    metadata: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class EvaluationResult:
    target_name: str
    scores_by_name: dict[str, Scores]
    #: None if LPIPS was not requested, or is unavailable.
    lpips_backbone: Backbone | None
    is_synthetic: bool
    is_ntire: bool
    notes: list[str]

    @property
    def mean(self) -> Scores:
        return average_scores(list(self.scores_by_name.values()))

    def to_json(self) -> dict[str, Any]:
        """Return the document that `bench --json` prints."""
        document = {
            "mean": self.mean._asdict(),
            "images": [{"name": name, **scores._asdict()} for name, scores in self.scores_by_name.items()],
            "subject": self.target_name,
            "lpips_backbone": self.lpips_backbone,
            "synthetic": self.is_synthetic,
            "notes": self.notes,
        }
        if self.is_ntire:
            document["quoted_from_the_paper"] = {
                name: dict(zip(Scores._fields, row, strict=True)) for name, row in TABLE_1.items()
            }
        return document


def exclude_training_pairs(pairs: Sequence[Pair], metadata: Mapping[str, Any]) -> list[Pair]:
    """Return the pairs that the weights with `metadata` were not trained on, under any file name."""
    fingerprints = get_trained_fingerprints(metadata)
    return [pair for pair in pairs if not fingerprints or pair.fingerprint not in fingerprints]


def score_pairs(
    target: EvaluationTarget,
    pair_set: PairSet,
    pairs: Sequence[Pair],
    backbone: Backbone | None,
    device: str = "cpu",
    track_progress: Callable[[Sequence[Pair]], Iterable[Pair]] = iter,
) -> EvaluationResult:
    """Score `pairs`, a subset of `pair_set`. If LPIPS cannot be loaded, it is omitted with a note.

    Raises:
        InputError: If a file is unreadable, too small, or of another size than its reference.
    """
    notes = _build_dataset_notes(target, pair_set, pairs)
    try:
        lpips = LPIPS(backbone, device) if backbone else None
    except WeightsError as error:
        lpips = backbone = None
        notes.append(f"LPIPS is unavailable: {error}")
    scores_by_name = {}
    for pair in track_progress(pairs):
        prediction, reference = target.load_prediction(pair)
        if min(reference.shape[:2]) < MIN_IMAGE_SIZE:
            size = format_size(reference.shape)
            raise InputError(pair.target, f"is {size}, but scoring needs {MIN_IMAGE_SIZE} pixels a side")
        scores_by_name[pair.name] = compute_scores(prediction, reference, lpips)
    if pair_set.is_ntire and backbone == "vgg":
        notes.append("The paper's LPIPS is probably AlexNet's, which is not comparable with VGG's.")
    return EvaluationResult(
        target.name, scores_by_name, backbone, pair_set.is_synthetic, pair_set.is_ntire, notes
    )


def _build_dataset_notes(target: EvaluationTarget, pair_set: PairSet, pairs: Sequence[Pair]) -> list[str]:
    notes = []
    if pair_set.is_synthetic:
        notes.append("This set is synthetic: its scores say little about real photos.")
    training_pairs = set(pair_set.pairs) - set(exclude_training_pairs(pair_set.pairs, target.metadata or {}))
    if included_count := len(training_pairs.intersection(pairs)):
        notes.append(
            f"The weights were trained on {included_count} of these images, which inflates the scores."
        )
    if excluded_count := len(training_pairs.difference(pairs)):
        notes.append(f"Left out: {excluded_count} that the weights were trained on.")
    if pair_set.is_ntire:
        notes += [
            _describe_training_data(target, has_training_pairs=bool(training_pairs)),
            "The quoted rows are the paper's Table 1, on the challenge's 200 final-test scenes. Those are "
            "not identified in the public data, so the rows come from different images and are no ranking.",
        ]
    return notes


def _describe_training_data(target: EvaluationTarget, *, has_training_pairs: bool) -> str:
    if target.metadata is None:
        return "Whether these predictions come from a model trained on this data is not known."
    if has_training_pairs:
        return "These weights were trained on this data."
    split = target.metadata.get("split", {})
    if split.get("challenge") and not split.get("synthetic"):
        return "These weights were trained on the challenge's data, though on none of the files here."
    return "These weights were not trained on this data, and have not learned its targets' tone and color."
