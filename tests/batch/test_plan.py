import os
import random
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from nightrender import Batch, LinearPicture, Output, Settings, UsageError, save_picture
from nightrender.batch.plan import make_plan
from nightrender.metadata.provenance import Provenance
from nightrender.render_parameters import hash_files
from tests.captures import write_capture


def create_files(*names):
    """Create files that each hold their own name."""
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(os.fsencode(name))
    return names


def write_output(path, source_name, digest="1", merged_names=()):
    image = np.zeros((2, 2, 3), np.uint8)
    if path.endswith("dng"):
        image = LinearPicture(image.astype(np.uint16), np.ones(3), np.eye(3), np.eye(3))
    save_picture(image, path, record=Provenance(source_name, digest, {}, merged_names))


def plan_batch(*inputs, **options):
    return make_plan(Batch(inputs, **options), read_headers=None)


def map_outputs(*inputs, **options):
    return {str(job.sources[0]): str(job.destination) for job in plan_batch(*inputs, **options).jobs}


def map_skip_reasons(plan):
    return {outcome.source: outcome.reason for outcome in plan.outcomes if outcome.status == "skipped"}


def test_directory_gives_only_raw_files_in_natural_order():
    sources = create_files("card/a9.CR2", "card/A10.Dng", "card/sub/b c.nef", "card/sub/é\n\udc80.ARW")
    create_files("card/a9.JPG", "card/a9.xmp", "card/a9.CR2.xmp", "card/._a9.CR2", "card/.DS_Store")
    create_files("card/clip.MOV", "card/edit.tif", "card/.Trashes/old.dng", "card/$RECYCLE.BIN/old.dng")
    Path("card/sub/loop").symlink_to("..")
    assert list(map_outputs("card", recursive=True)) == list(sources)
    assert map_outputs("card") == {sources[0]: "card/rendered/a9.jpg", sources[1]: "card/rendered/A10.jpg"}
    outputs = map_outputs("card", destination="out", recursive=True, output=Output("TIFF"))
    assert outputs[sources[2]] == "out/sub/b c.tif"


def test_named_companions_and_output_directory_are_skipped_with_reason():
    companions = create_files("a.JPG", "a.CR2.xmp", "._a.CR2", "._a.JPG", "PXL_1.RAW-01.MP.COVER.jpg")
    sources = create_files("a.CR2", "PXL_1.RAW-02.ORIGINAL.dng", "a.b.jpg", "unknown.bin")
    create_files("rendered/a.jpg")
    plan = plan_batch(*sources, *companions, "rendered", "./a.CR2")
    assert [str(job.sources[0]) for job in plan.jobs] == list(sources)
    assert list(map_skip_reasons(plan)) == [*companions, "rendered"]
    assert all(map_skip_reasons(plan).values())


def test_raw_content_with_tiff_suffix_is_an_input():
    names = ["2026.01.05-moon.dng", "2026.01.05-moon.tif", "2026.03.09-city.TIF"]
    for seed, name in enumerate(names):
        write_capture(Path(name), seed)
    assert list(map_outputs(*names)) == list(map_outputs(".")) == names
    assert map_outputs(*names)[names[2]] == "rendered/2026.03.09-city.jpg"


def test_named_directory_called_rendered_is_searched():
    sources = create_files("a.dng", "rendered/b.dng")
    assert list(map_outputs("a.dng", "rendered")) == list(sources)


def test_directory_without_raw_files_fails_and_mentions_subdirectories():
    create_files("empty/a.jpg", "card/DCIM/a.dng")
    empty, card = plan_batch("empty", "card").outcomes
    assert empty.error == "empty: holds no RAW files"
    assert "--recursive" in card.error


def test_calibration_frames_are_not_inputs():
    create_files("card/a.dng", "card/dark.dng", "card/flats/1.dng")
    settings = Settings(dark_frame="card/dark.dng", flat_frame="card/flats")
    assert list(map_outputs("card", recursive=True, settings=settings)) == ["card/a.dng"]
    plan = plan_batch("card/a.dng", "card/dark.dng", "card/flats", settings=settings)
    assert list(map_skip_reasons(plan)) == ["card/dark.dng", "card/flats"]


def test_own_dng_is_an_input_unless_rendered_from_another_input():
    sources = create_files("card/a.dng", "card/b.dng")
    write_output("card/rendered/a.dng", "a.dng")
    write_output("same/a.dng", "a.dng", hash_files(sources[:1]))
    write_output("same/merged.dng", "a.dng", hash_files(sources), ("a.dng", "b.dng"))
    write_output("other/a.dng", "a.dng", "the digest of another photo")
    assert list(map_outputs("card", recursive=True)) == list(sources)
    assert list(map_outputs("card/rendered")) == ["card/rendered/a.dng"]
    plan = plan_batch("other/a.dng", "same/a.dng", "same/merged.dng", *sources)
    assert [str(job.sources[0]) for job in plan.jobs] == ["other/a.dng", *sources]
    assert list(map_skip_reasons(plan)) == ["same/a.dng", "same/merged.dng"]


def test_colliding_outputs_get_longer_names():
    create_files("one/a.dng", "one/a.CR2", "one/b.dng", "one/c.dng", "two/c.dng")
    assert sorted(map_outputs("one", "two", destination="out").values()) == [
        "out/a.CR2.jpg",
        "out/a.dng.jpg",
        "out/b.jpg",
        "out/c.dng.one.jpg",
        "out/c.dng.two.jpg",
    ]


def test_names_are_distinct_and_stable_across_order_and_partial_runs():
    rng = random.Random(0)
    stems = ["a", "A", "a.dng", "a.dng.x", "é", "e\u0301"]
    files = [
        f"{directory}/{stem}.{suffix}"
        for directory in ("x", "y", "z/x")
        for stem in stems
        for suffix in ("dng", "DNG", "cr2")
    ]
    create_files(*files)
    for attempt in range(25):
        sources, destination = rng.sample(files, rng.randint(2, 12)), f"out{attempt}"
        expected = map_outputs(*sources, destination=destination)
        assert len({unicodedata.normalize("NFC", name).casefold() for name in expected.values()}) == len(
            sources
        )
        for source in rng.sample(sources, len(sources) // 2):
            write_output(expected[source], Path(source).name)
        assert map_outputs(*rng.sample(sources, len(sources)), destination=destination) == expected


def test_output_keeps_its_name_when_input_with_same_stem_is_added_or_removed():
    create_files("a.dng", "a.CR2", "b.dng")
    write_output("out/a.jpg", "a.dng")
    write_output("out/b.dng.jpg", "b.dng")
    expected = {"a.dng": "out/a.jpg", "a.CR2": "out/a.CR2.jpg", "b.dng": "out/b.dng.jpg"}
    assert map_outputs(".", destination="out") == expected
    assert map_outputs("a.CR2", destination="out") == {"a.CR2": "out/a.CR2.jpg"}


@pytest.mark.parametrize("destination", ["b.png/", "2026.11.05", "night.v2", "2026.01.05-moon", ".hidden"])
def test_destination_without_file_type_suffix_is_directory(destination):
    assert map_outputs("a.dng", destination=destination) == {"a.dng": str(Path(destination, "a.jpg"))}
    assert map_outputs("a.dng", destination="b.PNG") == {"a.dng": "b.PNG"}


@pytest.mark.parametrize(
    ("inputs", "destination"),
    [
        (["a.dng", "b.dng"], "c.png"),
        (["."], "c.png"),
        *((["a.dng"], f"c.{suffix}") for suffix in ("webp", "MOV", "jgp", "h264", "3gp", "xyz")),
        (["a.dng"], ""),
        ([""], "out"),
    ],
)
def test_invalid_destination_is_usage_error(inputs, destination):
    with pytest.raises(UsageError):
        plan_batch(*inputs, destination=destination)
