import html
import json
import os
import re
import subprocess

import numpy as np
import pytest
from PIL import Image

from nightrender import Output, OutputError, Settings
from nightrender.distributed import DistributedContext
from tests.captures import LOCATION, add_tags, require_program, write_capture

MARKUP_NAMES = [
    "<img src=x onerror=\"document.title='run'\">",
    "<script>document.title='run'<script>",
    "a#b?c%41&amp; 'é' {name}",
    "javascript:document.title='run'",
    "<!-- figures -->",
]
#: Run in the page: drag each slider, load each link as an image, and record the results.
PROBE_SCRIPT = """<script>
const loads = (url) => new Promise((done) => Object.assign(new Image(), {
  onload() { done(this.naturalWidth); }, onerror() { done(0); }, src: url }));
addEventListener("load", async () => {
  const figures = [];
  for (const figure of document.querySelectorAll("figure")) {
    const slider = figure.querySelector("input");
    slider.value = 20;
    slider.dispatchEvent(new Event("input", { bubbles: true }));
    const urls = [...figure.querySelectorAll("a, img")].map((element) => element.href ?? element.src);
    figures.push({
      caption: figure.querySelector("figcaption").textContent,
      clip: getComputedStyle(figure.querySelector(".before")).clipPath,
      widths: await Promise.all(urls.map(loads)),
    });
  }
  document.body.textContent = JSON.stringify({ title: document.title, figures });
});
</script>"""


def list_previews(directory, side):
    return sorted((directory / "gallery_files").glob(f"*-{side}.jpg"))


@require_program("chromium")
def test_browser_moves_sliders_loads_links_and_shows_names_as_text(run_batch, tmp_path):
    for seed, name in enumerate([*MARKUP_NAMES, os.fsdecode(b"\xff")]):
        write_capture(tmp_path / "in" / f"{name}.dng", seed)
    run_batch(tmp_path / "in", tmp_path / "out", gallery=True)
    probe_page = tmp_path / "out" / "probe_page.html"
    probe_page.write_text((tmp_path / "out" / "gallery.html").read_text() + PROBE_SCRIPT)
    flags = "--headless --no-sandbox --disable-background-networking --virtual-time-budget=5000"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [
        "chromium",
        *flags.split(),
        offline,
        "--dump-dom",
        "--no-proxy-server",
        f"--user-data-dir={tmp_path}/profile",
        probe_page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    observed = json.loads(html.unescape(re.search("<body>(.*)</body>", dom)[1]))
    assert observed["title"] == "Before and after"
    assert {figure["caption"] for figure in observed["figures"]} == {
        f"{name}.jpg" for name in [*MARKUP_NAMES, "?"]
    }
    for figure in observed["figures"]:
        assert figure["widths"] == [64, 64, 64]
        assert "80%" in figure["clip"]


@pytest.mark.parametrize("output", [Output("tif"), Output("dng"), Output(hdr=True, color_space="p3")])
def test_before_and_after_previews_have_same_geometry(run_batch, tmp_path, output):
    crop = {"DefaultCropOrigin": (8, 4), "DefaultCropSize": (112, 88)}
    run_batch(
        write_capture(tmp_path / "a.dng", size=(96, 128), orientation=6, tags=crop),
        output=output,
        gallery=True,
    )
    patches = []
    for side in ("before", "after"):
        image = np.asarray(Image.open(*list_previews(tmp_path / "rendered", side)), float)
        assert image.shape == (112, 88, 3)
        patches.append(image[..., 0] > 1.5 * image[..., 1])
    assert patches[0][5, -5]
    assert (patches[0] & patches[1]).sum() > 0.85 * (patches[0] | patches[1]).sum()


def test_rerun_shows_skipped_images_and_removes_unused_previews(run_batch, tmp_path):
    sources = [write_capture(tmp_path / f"{seed}.dng", seed) for seed in range(3)]
    output_directory = tmp_path / "rendered"
    run_batch(sources[0])
    run_batch(sources, gallery=True)
    assert (
        (output_directory / "gallery.html").read_text().count("<figure>")
        == len(list_previews(output_directory, "after"))
        == 3
    )
    run_batch(sources[:2], gallery=True)
    assert (
        (output_directory / "gallery.html").read_text().count("<figure>")
        == len(list_previews(output_directory, "before"))
        == 2
    )
    (output_directory / "gallery.html").write_text("<p>mine")
    with pytest.raises(OutputError, match="already exists"):
        run_batch(sources, gallery=True)


@require_program("exiftool")
def test_gallery_has_no_location_even_with_keep_gps(run_batch, tmp_path):
    sources = [
        write_capture(tmp_path / "first" / "a.dng"),
        add_tags(write_capture(tmp_path / LOCATION / "b.dng", seed=1)),
    ]
    report = run_batch(sources, output=Output(keep_gps=True), gallery=True)
    assert Image.open(report.files[1].output).getexif().get_ifd(0x8825)
    output_directory = tmp_path / "first" / "rendered"
    assert LOCATION not in (output_directory / "gallery.html").read_text()
    assert len(list_previews(output_directory, "*")) == 4
    assert not any(
        Image.open(path).getexif().get_ifd(0x8825) for path in list_previews(output_directory, "*")
    )


def test_before_preview_follows_crop(run_batch, tmp_path):
    run_batch(
        write_capture(tmp_path / "a.dng", size=(96, 192)),
        settings=Settings(crop=(32, 0, 64, 32)),
        gallery=True,
    )
    for side in ("before", "after"):
        image = np.asarray(Image.open(*list_previews(tmp_path / "rendered", side)), float)
        is_red = image[..., 0] > 1.5 * image[..., 1]
        assert is_red.shape == (32, 64)
        assert is_red[:28, :28].all() and not is_red[:, 36:].any()


def test_overlapping_runs_leave_page_with_all_its_previews(run_batch, card):
    output_directory, inner_reports = card / "rendered", []

    def start_second_run(progress):
        if progress.finished and not inner_reports:
            inner_reports.append(run_batch(card / "c.dng", gallery=True))

    run_batch([card / "a.dng", card / "b.dng"], gallery=True, runner_options={"progress": start_second_run})
    urls = re.findall('src="(.*?)"', (output_directory / "gallery.html").read_text())
    assert inner_reports[0].gallery and len(urls) == 4
    assert {output_directory / url for url in urls} == set((output_directory / "gallery_files").iterdir())


def test_run_keeps_previews_of_other_pages(run_batch, card):
    run_batch(card, gallery=True, runner_options={"context": DistributedContext(rank=1, world_size=2)})
    run_batch(card / "a.dng", gallery=True)
    urls = re.findall('src="(.*?)"', (card / "rendered" / "gallery.rank1.html").read_text())
    assert [(card / "rendered" / url).is_file() for url in urls] == [True, True]
