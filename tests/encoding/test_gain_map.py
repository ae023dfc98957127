from dataclasses import replace

import numpy as np
import pytest
from imagecodecs import ultrahdr_decode
from PIL import Image

from nightrender import Output, UsageError, color, save_picture
from nightrender.metadata.provenance import read_provenance
from tests.captures import read_tags, require_program, run_exiftool
from tests.encoding.images import RECORD, make_hdr_image, save_photo

#: Identifiers that can be overwritten to hide one kind of gain map metadata from the decoder.
ISO_IDENTIFIER, XMP_IDENTIFIER = b"urn:iso:std:iso:ts:21496:-1", b"http://ns.adobe.com/xap/1.0/"


@pytest.fixture(scope="module")
def hdr_path(tmp_path_factory):
    return save_photo(tmp_path_factory.mktemp("hdr") / "a.jpg", Output(hdr=True), record=RECORD)


def test_base_image_equals_plain_jpeg(hdr_path, tmp_path):
    save_picture(make_hdr_image().sdr, tmp_path / "plain.jpg")
    base, plain = Image.open(hdr_path), Image.open(tmp_path / "plain.jpg")
    assert base.format == "JPEG"
    assert base.tobytes() == plain.tobytes()
    assert (base.info["exif"], base.info["icc_profile"]) == (plain.info["exif"], plain.info["icc_profile"])
    assert read_provenance(hdr_path) == RECORD


@pytest.mark.parametrize("hidden_identifier", [ISO_IDENTIFIER, XMP_IDENTIFIER])
def test_libultrahdr_reconstructs_hdr_from_either_metadata(hdr_path, hidden_identifier):
    image = make_hdr_image()
    gain = 2 ** (image.gain_map[..., None] / 255 * image.headroom_stops)
    expected = (color.srgb_to_linear(image.sdr / 255) + image.offset) * gain - image.offset
    data = hdr_path.read_bytes().replace(hidden_identifier, b"x" * len(hidden_identifier))
    actual = ultrahdr_decode(data)[..., :3].astype(float)
    assert actual[24:40, 34:50].mean() == pytest.approx(8, rel=0.02)
    assert np.abs(color.linear_to_srgb(actual) - color.linear_to_srgb(expected)).mean() < 0.012


@require_program("exiftool")
def test_mpf_and_container_directory_locate_gain_map(hdr_path, tmp_path):
    run_exiftool("-b", "-MPImage2", "-w", tmp_path / "map%c.jpg", hdr_path)
    gain_map_path = tmp_path / "map.jpg"
    assert hdr_path.read_bytes().endswith(gain_map_path.read_bytes())
    assert f'Item:Length="{gain_map_path.stat().st_size}"'.encode() in Image.open(hdr_path).info["xmp"]
    assert np.abs(np.asarray(Image.open(gain_map_path), float) - make_hdr_image().gain_map).mean() < 1
    assert read_tags(gain_map_path)[0]["GainMapMax"] == 3


def test_invalid_gain_map_raises_usage_error(tmp_path):
    image = make_hdr_image()
    with pytest.raises(UsageError, match="gain_map"):
        save_picture(replace(image, gain_map=image.gain_map / 255), tmp_path / "a.jpg")
