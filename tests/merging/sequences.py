"""Simulated frames for merges, and measures on their samples."""

import numpy as np

from nightrender.frame import Rect
from nightrender.preparation import prepare_capture
from nightrender.preprocessing.normalization import normalize_samples
from nightrender.settings import Settings
from testkit.bursts import write_sequence
from testkit.simulate import NO_NOISE, STRONG_NOISE, simulate_frame


def merge_views(directory, views, noise=STRONG_NOISE, stops=1, *, reference_index=0, align="auto", **options):
    """Write `views` as DNGs, and return the reference frame alone and the merge's PreparedCapture."""
    paths = write_sequence(directory, views, noise, stops, **options)
    reference = paths[reference_index]
    single = prepare_capture([reference], Settings()).frame
    return single, prepare_capture(paths, Settings(reference=reference, align=align))


def get_exposed_signal(frame):
    return normalize_samples(frame, Rect(0, 0, frame.height, frame.width)) * 2**frame.baseline_exposure


def compute_clean_signal(truth, pattern="RGGB"):
    """Return the exposed samples of a noise-free, unsaturated capture of `truth`."""
    return get_exposed_signal(simulate_frame(truth, NO_NOISE, max(np.log2(truth.max()), 0), pattern))


def compute_error(frame, truth, pattern="RGGB"):
    return get_exposed_signal(frame) - compute_clean_signal(truth, pattern)


def compute_gain_db(single, merged, truth, region=np.s_[:], pattern="RGGB"):
    """Return the reduction of the squared error, weighted so that the lamps' shot noise does not dominate."""
    weight = 1 / (compute_clean_signal(truth, pattern) + 0.02)
    before, after = (
        np.mean((weight * compute_error(frame, truth, pattern) ** 2)[region]) for frame in (single, merged)
    )
    return 10 * np.log10(before / after)


def expand_variance_map(frame):
    return frame.variance_map.repeat(2, 0).repeat(2, 1)[: frame.height, : frame.width]
