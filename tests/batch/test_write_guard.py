import itertools
import shutil
from pathlib import Path

import pytest
from PIL import Image

from nightrender import OutputError, Settings
from nightrender.encoding.destination import WriteGuard
from nightrender.metadata.provenance import Provenance
from tests.batch.helpers import FIXTURE_DIRECTORY, get_statuses, read_files, write_ntire_capture
from tests.captures import require_program, run_exiftool, write_capture

#: Each names a file that the run reads, or a camera's file beside those.
PROTECTED_PATHS = [
    "in/a.dng",
    "in/60.png",
    "in/60.json",
    "darks/1.dng",
    "flat.dng",
    "preset.toml",
    "weights.safetensors",
    "other/raw.tif",
    "other/raw.txt",
    "other/61.png",
    "other/61.json",
]
READ_OPTIONS = "--dark-frame darks --flat-frame flat.dng --preset preset.toml --model weights.safetensors"
#: Each way to write, with a path that it writes to.
WRITERS = [
    ("--report out/report.json", "out/report.json"),
    ("-o out --gallery", "out/gallery.html"),
    ("-o out", "out/a.jpg"),
    ("-o out --format dng", "out/a.dng"),
    ("-o out/merged.tif --merge --reference in/a.dng", "out/merged.tif"),
    ("-o out/lapse.mp4 --sequence", "out/lapse.mp4"),
]


@pytest.fixture
def stub_pipeline(monkeypatch, renderer, run_command):
    """Make `--model` load nothing, since a file that the run would read is protected all the same."""
    monkeypatch.setattr("nightrender.cli.render._load_pipeline", lambda *_: renderer.pipeline)


@pytest.mark.parametrize(("options", "written_path"), WRITERS)
def test_no_write_replaces_a_read_file_or_camera_raw(run_command, stub_pipeline, options, written_path):
    for seed, name in enumerate(["in/a.dng", "flat.dng", "other/raw.tif", "other/raw.txt"]):
        write_capture(Path(name), seed)
    write_capture(Path("darks/1.dng"), level=0)
    write_ntire_capture(Path("in/60.png"))
    write_ntire_capture(Path("other/61.png"))
    Path("preset.toml").write_text("exposure = 1")
    shutil.copy(FIXTURE_DIRECTORY / "weights" / "v1.safetensors", "weights.safetensors")
    Path("out").mkdir()
    original_files = read_files(".")
    link = Path(written_path)
    for target, make_link in itertools.product(PROTECTED_PATHS, (link.symlink_to, link.hardlink_to)):
        if target.startswith("other/61"):  # recognized only under its own name, beside its partner
            continue
        make_link(Path(target).absolute())
        result = run_command(f"render in {READ_OPTIONS} {options} --overwrite")
        assert result.exit_code == 1, target
        assert f"{written_path}: is " in result.stderr and "never overwritten" in result.stderr, target
        assert link.samefile(target)
        link.unlink()
    for target in PROTECTED_PATHS if "report" in options else ():
        result = run_command(f"render in {READ_OPTIONS} --report {target} --overwrite")
        assert "never overwritten" in result.stderr, target
    assert read_files(".").items() >= original_files.items()


def test_overwrite_keeps_camera_jpeg_and_damaged_raw_but_replaces_own_output(run_batch, card):
    Image.new("RGB", (8, 8)).save(card / "a.jpg")
    (card.parent / "damaged.dng").write_bytes(b"\0" * 100)
    original_files = read_files(card.parent)
    for source, destination, description in [
        ("a.dng", "a.jpg", "a camera's JPEG"),
        ("b.dng", "a.jpg", "a camera's JPEG"),
        ("a.dng", "b.dng", "a RAW file"),
        ("a.dng", "../damaged.dng", "a RAW file"),
    ]:
        (outcome,) = run_batch(card / source, card / destination, overwrite=True).files
        assert f"is {description}, and is never overwritten" in outcome.error
    assert read_files(card.parent) == original_files
    for _ in range(2):
        assert get_statuses(run_batch(card, card, overwrite=True)) == ["failed", "rendered", "rendered"]


def test_camera_raw_named_tif_survives_render_into_its_directory(run_command, tmp_path):
    write_capture(tmp_path / "c" / "a.dng")
    content = write_capture(tmp_path / "c" / "a.tif", 1).read_bytes()
    assert run_command("render c -o c --format tif --overwrite").exit_code == 0
    assert list(read_files("c")) == ["a.dng", "a.dng.tif", "a.tif", "a.tif.tif"]
    assert "never overwritten" in run_command("render c/a.dng -o c/a.tif --overwrite").stderr
    assert read_files("c")["a.tif"] == content


@require_program("exiftool")
def test_camera_raw_with_copied_record_is_never_overwritten(run_batch, card):
    Path("record.xmp").write_bytes(Provenance("a.dng", "1", {}).to_xmp())
    run_exiftool("-overwrite_original", "-XMP<=record.xmp", "-Software=nightrender 0.1.0", card / "b.dng")
    assert b"nightrender:Record" in (card / "b.dng").read_bytes()
    assert "is a RAW file" in run_batch(card / "a.dng", card / "b.dng", overwrite=True).files[0].error


def test_render_file_protects_weights_and_calibration_frames(renderer, card):
    Path("weights.png").symlink_to(renderer.pipeline.weights_path)
    renderer.render_file(write_capture(card / "dark.dng", level=0), "own-dark.dng")
    for destination in ("weights.png", "own-dark.dng"):
        with pytest.raises(OutputError, match="is an input"):
            renderer.render_file(
                card / "a.dng", destination, Settings(dark_frame="own-dark.dng"), overwrite=True
            )


def test_raw_copied_to_destination_during_render_is_kept(renderer, card):
    def copy_raw(fraction):
        shutil.copy(card / "b.dng", "out.tif")

    with pytest.raises(OutputError, match="is a RAW file"):
        renderer.render_file(card / "a.dng", "out.tif", overwrite=True, progress=copy_raw)
    assert Path("out.tif").read_bytes() == (card / "b.dng").read_bytes()


def test_guard_lists_each_directory_once(tmp_path, monkeypatch):
    for index in range(20):
        (tmp_path / f"{index}.CR2").touch()
        (tmp_path / f"{index}.jpg").write_bytes(b"\xff\xd8\xff")
    listed_directories, list_directory = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listed_directories.append(path) or list_directory(path))
    guard = WriteGuard([])
    for index in range(20):
        with pytest.raises(OutputError, match="camera's JPEG"):
            guard.check_replaceable(tmp_path / f"{index}.jpg")
    assert listed_directories == [tmp_path]
