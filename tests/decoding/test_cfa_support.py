import numpy as np
import pytest

from nightrender.decoding import frame_from_mosaic
from nightrender.errors import InputError
from testkit.dng import QUAD_BAYER, X_TRANS, parse_pattern, sample_mosaic
from tests.decoding.frames import normalize_frame, repeat_tile


@pytest.mark.parametrize("name", ["RGGB", QUAD_BAYER, X_TRANS])
def test_every_phase_and_reflection_of_native_pattern_is_kept(samples, name):
    pattern = parse_pattern(name)
    for shift in np.ndindex(pattern.shape):
        shifted = np.roll(pattern, shift, (0, 1))
        for variant in (shifted, shifted.T, shifted[::-1], shifted[:, ::-1], 2 - shifted):
            assert frame_from_mosaic(samples, variant, black=0, white=4095).samples is samples


@pytest.mark.parametrize("edge", [3, 4])
@pytest.mark.parametrize("shift", [(0, 0), (1, 2), (5, 3)])
def test_block_bayer_is_binned_to_bayer(decode_dng, edge, shift):
    pattern = np.roll(parse_pattern("RGGB").repeat(edge, 0).repeat(edge, 1), shift, (0, 1))
    black = np.array([[60, 62], [64, 66]])
    signal = np.array([1000, 2000, 3000])
    samples = sample_mosaic(np.full((48, 72, 3), signal), pattern) + repeat_tile(black, 48, 72)
    tags = {"DefaultCropOrigin": (12, 12), "DefaultCropSize": (48, 24)}
    frame = decode_dng(
        samples.astype(np.uint16), pattern=pattern, black=black, white=4095, noise=(9e-4, 9e-6), tags=tags
    )
    assert frame.sensor == "bayer"
    assert frame.samples.shape == ((48 - shift[0] % edge) // edge, (72 - shift[1] % edge) // edge)
    expected = signal[repeat_tile(frame.pattern, frame.height, frame.width)] / 4031
    assert np.allclose(normalize_frame(frame), expected, rtol=1e-3)
    assert frame.crop[2:] == (24 // edge, 48 // edge)
    assert np.allclose(frame.noise.shot * edge**2, 9e-4)
    assert f"{edge} x {edge} blocks" in frame.notes[0]


@pytest.mark.parametrize("pattern", ["RGBG", "RG GB GR BG", "RGB GBR BRG", "RRGG GGBB"])
def test_other_pattern_is_rejected_by_name(decode_dng, samples, pattern):
    with pytest.raises(InputError, match=f"CFA pattern {pattern}, which is not supported"):
        decode_dng(samples, pattern=pattern)
