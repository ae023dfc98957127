import json
import shutil
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from nightrender import Output, OutputError, Report, Settings, save_picture
from nightrender.job import render_to_file
from nightrender.metadata.provenance import Provenance, read_provenance
from nightrender.presets import load_preset
from nightrender.render_parameters import collect_render_parameters
from nightrender.weights.serialization import read_weights
from tests.batch.helpers import FIXTURE_DIRECTORY, get_statuses
from tests.captures import write_capture


@pytest.fixture
def release_files(tmp_path):
    """What release 0.1.0 wrote for:

    render capture.dng -o release-0.1.jpg --model v3.safetensors --exposure 0.5 --wb 3200
    --dark-frame dark.dng --report release-0.1.json
    """
    shutil.copytree(FIXTURE_DIRECTORY / "batch", tmp_path, dirs_exist_ok=True)


def test_output_of_first_release_is_up_to_date_unless_new_setting_changes(release_files):
    weights = read_weights(FIXTURE_DIRECTORY / "weights" / "v3.safetensors")
    # It has no render_frame, so a render would fail.
    pipeline = SimpleNamespace(
        fingerprint=weights.fingerprint, weights_path=weights.path, validate_settings=lambda *_: None
    )
    values = {"exposure": 0.5, "wb": 3200, "dark_frame": "dark.dng"}
    render_to_file(pipeline, ["capture.dng"], "release-0.1.jpg", Settings(**values), Output())
    with pytest.raises(OutputError, match=r"other settings \(tint, hdr\)"):
        render_to_file(
            pipeline, ["capture.dng"], "release-0.1.jpg", Settings(**values, tint=1), Output(hdr=True)
        )
    assert load_preset("release-0.1.jpg") == Settings(exposure=0.5, wb=3200)


def test_report_of_first_release_opens_keeps_its_keys_and_is_replaced(release_files, run_batch):
    path = Path("release-0.1.json")
    stored = json.loads(path.read_text())
    rewritten = json.loads(Report.from_json(path.read_text()).to_json())
    assert rewritten.pop("files")[0].items() >= stored.pop("files")[0].items()
    assert rewritten == stored
    report = run_batch("capture.dng", report=path)
    assert Report.from_json(path.read_text()) == report


def test_every_option_field_is_recorded(tmp_path):
    path = write_capture(tmp_path / "a.dng")
    settings = Settings(
        size=8,
        black=1,
        white=2,
        sharpen=1,
        crop=(0, 0, 1, 1),
        dark_frame=path,
        flat_frame=path,
        reference=path,
    )
    parameters = collect_render_parameters(
        settings, Output().for_file("a.mp4"), "weights", lambda paths: "digest"
    )
    assert set(parameters) == {"model", *(field.name for field in fields(Settings) + fields(Output))}
    assert json.loads(json.dumps(parameters)) == parameters


def test_record_has_source_and_settings_but_no_directory(run_batch, card):
    dark_frame = write_capture(card.parent / "Hallstatt" / "dark.dng", level=0)
    run_batch(card / "a.dng", card / "a.png", Settings(dark_frame=dark_frame, wb=np.float32(3200)))
    record = read_provenance(card / "a.png")
    assert (record.source, record.render_parameters["wb"], record.render_parameters["depth"]) == (
        "a.dng",
        3200,
        8,
    )
    assert b"Hallstatt" not in (card / "a.png").read_bytes()
    assert card.parent.name.encode() not in (card / "a.png").read_bytes()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "avif", "dng"])
def test_exif_text_is_not_mistaken_for_record(run_batch, tmp_path, suffix):
    imitation = Provenance("other.dng", "0", {}).to_xmp().decode().partition("\n")[2]
    source = write_capture(tmp_path / "a.dng", tags={"Model": imitation})
    assert read_provenance(source) is None
    statuses = [get_statuses(run_batch(source, f"out.{suffix}")) for _ in range(2)]
    assert statuses == [["rendered"], ["skipped"]]
    assert b"other.dng" in Path(f"out.{suffix}").read_bytes()


@pytest.mark.parametrize(
    "text", ["", "{", "[]", "[" * 5000, '{"source":1,"digest":2,"recipe":3,"version":1}']
)
def test_malformed_record_reads_as_none(text):
    packet = Provenance("", "", {}).to_xmp().decode()
    start, end = packet.index('{"source"'), packet.index("</nightrender:Record>")
    record = SimpleNamespace(to_xmp=lambda: (packet[:start] + text + packet[end:]).encode())
    save_picture(np.zeros((2, 2, 3), np.uint8), "a.jpg", record=record)
    assert read_provenance("a.jpg") is None


def test_record_of_very_large_merge_fits_jpeg():
    names = tuple(f"夜の写真 {index}.dng" for index in range(5000))
    save_picture(np.zeros((2, 2, 3), np.uint8), "a.jpg", record=Provenance(names[0], "1", {}, names))
    assert read_provenance("a.jpg") == Provenance(names[0], "1", {})
