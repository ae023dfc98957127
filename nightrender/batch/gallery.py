"""A page with a before/after slider for each image. Its previews are in a directory beside it."""

import hashlib
import html
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import numpy as np

from nightrender.batch.documents import Document
from nightrender.batch.report import Outcome
from nightrender.encoding import Output, save_picture
from nightrender.encoding.thumbnail import render_thumbnail
from nightrender.errors import OutputError
from nightrender.filesystem import (
    clear_partial_files,
    list_partial_files,
    open_partial_file,
    restore_utf8,
    translate_output_errors,
)
from nightrender.frame import AnyArray, Frame, Rect
from nightrender.job import Job
from nightrender.metadata.provenance import Provenance
from nightrender.settings import PREVIEW_SIZE

PAGE_NAME = "gallery.html"
PAGE_SIGNATURE = "<!doctype html>\n<!-- nightrender gallery -->"
PREVIEW_DIRECTORY_NAME = "gallery_files"

_PREVIEW_QUALITY = 88
_STEM_LENGTH = 20
_SIDES = ("before", "after")
_PREVIEW_NAME = re.compile(rf"[0-9a-f]{{{_STEM_LENGTH}}}-(?:before|after)\.jpg")
_FIGURE_TEMPLATE = """<figure>
<div class="pair">
<img src="{after}" alt="After" loading="lazy"><img class="before" src="{before}" alt="Before" loading="lazy">
<input type="range" value="50" aria-label="Before and after" autocomplete="off">
</div>
<figcaption><a{link}><bdi>{name}</bdi></a></figcaption>
</figure>
"""


class Gallery:
    def __init__(self, page: Document) -> None:
        self.page = page
        self._directory = page.path.parent
        self.preview_directory = self._directory / PREVIEW_DIRECTORY_NAME

    @contextmanager
    def retain_previews(self) -> Iterator[None]:
        """Keep every run from removing previews during the block. The last run to leave removes unused ones.

        A run marks its presence with a partial file, which is recognized as stale if the run is killed.
        """
        with ExitStack() as stack:
            with translate_output_errors(self.preview_directory):
                self.preview_directory.mkdir(parents=True, exist_ok=True)
                stack.enter_context(open_partial_file(self.preview_directory))
            yield
        clear_partial_files(self.preview_directory)
        if not list_partial_files(self.preview_directory):
            with suppress(OSError):
                self._remove_unused_previews()

    def has_previews(self, stem: str) -> bool:
        return all((self._directory / _get_preview_url(stem, side)).is_file() for side in _SIDES)

    def save_previews(self, stem: str, job: Job, frame: Frame, image: AnyArray) -> None:
        """Save a plain rendering of `frame`, and `image`, at one size and without the capture's EXIF."""
        import cv2

        scale = min(1, PREVIEW_SIZE / max(image.shape[:2]))
        size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
        sides = {
            "before": (_render_before_image(frame, job.settings.crop), Output.color_space),
            "after": (image, job.output.color_space),
        }
        for side, (pixels, color_space) in sides.items():
            preview = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
            if preview.dtype == np.uint16:
                preview = cv2.convertScaleAbs(preview, alpha=255 / 65535)
            path = self._directory / _get_preview_url(stem, side)
            self.page.guard.check_replaceable(path)
            output = Output(quality=_PREVIEW_QUALITY, color_space=color_space)
            save_picture(preview, path, output, overwrite=True)

    def write_page(self, outcomes: Iterable[Outcome]) -> None:
        figures = "".join(
            self._format_figure(Path(outcome.output), outcome.preview)
            for outcome in outcomes
            if outcome.output and outcome.preview
        )
        template = Path(__file__).with_name(PAGE_NAME).read_text(encoding="utf-8")
        self.page.write_content(template.replace("<!-- figures -->", figures).encode(errors="replace"))

    def _format_figure(self, image_path: Path, stem: str) -> str:
        """An image outside the page's directory gets no link, which would reveal directory names."""
        is_inside = image_path.is_relative_to(self._directory)
        name = image_path.relative_to(self._directory).as_posix() if is_inside else image_path.name
        return _FIGURE_TEMPLATE.format(
            link=f' href="{quote(os.fsencode(name))}"' if is_inside else "",
            name=html.escape(restore_utf8(name)),
            **{side: _get_preview_url(stem, side) for side in _SIDES},
        )

    def _remove_unused_previews(self) -> None:
        """An image that is on no page any more must not be shared along with the gallery."""
        pages = (path for path in self._directory.glob("*.html") if path.is_file())
        used_names = {name for page in pages for name in _PREVIEW_NAME.findall(page.read_text("latin-1"))}
        for path in self.preview_directory.iterdir():
            if _PREVIEW_NAME.fullmatch(path.name) and path.name not in used_names:
                with suppress(OutputError):
                    self.page.guard.check_replaceable(path)
                    path.unlink()


def get_preview_stem(record: Provenance) -> str:
    """Previews are named after their content, so that a rerun finds them and never shows stale ones."""
    return hashlib.sha256(record.to_xmp()).hexdigest()[:_STEM_LENGTH]


def _get_preview_url(stem: str, side: str) -> str:
    return f"{PREVIEW_DIRECTORY_NAME}/{stem}-{side}.jpg"


def _render_before_image(frame: Frame, crop: tuple[int, int, int, int] | None) -> AnyArray:
    """Bin, white-balance and expose `frame` as the camera intended, with no denoising or tone mapping."""
    from nightrender.preprocessing.thumbnail import compute_thumbnail
    from nightrender.rendering.geometry import apply_geometry, compute_output_size

    period = 1 if frame.pattern is None else len(frame.pattern)
    long_edge = max(frame.height, frame.width)
    shown_edge = max(crop[2:]) if crop else long_edge
    block_size = period * max(1, shown_edge // (period * PREVIEW_SIZE))
    camera_rgb = compute_thumbnail(frame, max(1, long_edge // block_size))
    gains = frame.white_balance * 2**frame.baseline_exposure
    image = apply_geometry(render_thumbnail(camera_rgb, gains, frame.camera_to_srgb), frame)
    if crop is None:
        return image
    scale = image.shape[0] / compute_output_size(frame)[0]
    left, top, width, height = (int(length * scale) for length in crop)
    top, left = min(top, image.shape[0] - 1), min(left, image.shape[1] - 1)
    return image[Rect(top, left, max(height, 1), max(width, 1)).slices]
