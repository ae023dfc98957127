"""Generate docs/before-after.jpg from NASA's aurora photo, a Nikon D3S frame at ISO 3200.

python -m benchmarks.readme_figure FILE.NEF
"""

import sys
from pathlib import Path

import numpy as np
import rawpy
from PIL import Image, ImageDraw, ImageFont

from nightrender import Renderer
from testkit import simulate

FIGURE_PATH = Path(__file__).resolve().parents[1] / "docs" / "before-after.jpg"
#: The region that is shown at 100%: left, top, right, bottom.
DETAIL = (2500, 1380, 3100, 1680)
GAP = 4


def render_with_libraw(path: Path, median_luminance: float) -> Image.Image:
    with rawpy.imread(str(path)) as raw:
        linear = raw.postprocess(use_camera_wb=True, no_auto_bright=True, gamma=(1, 1), output_bps=16)
    gain = median_luminance / np.median(linear[::8, ::8] @ simulate.LUMINANCE)
    return Image.fromarray(simulate.linear_to_srgb8(np.arange(2**16) * gain).round().astype(np.uint8)[linear])


def write_figure(path: Path) -> None:
    pixels = Renderer().render(path)
    after = Image.fromarray(pixels)
    before = render_with_libraw(path, np.median(simulate.compute_luminance(pixels[::8, ::8])))
    # LibRaw keeps the sensor's margins, which lie evenly around the camera's crop.
    left, top = (before.width - after.width) // 2, (before.height - after.height) // 2
    before = before.crop((left, top, left + after.width, top + after.height))
    width, detail_height = DETAIL[2] - DETAIL[0], DETAIL[3] - DETAIL[1]
    overview_height = width * after.height // after.width
    figure = Image.new("RGB", (2 * width + GAP, overview_height + GAP + detail_height), "white")
    for left, image, label in (
        (0, before, "LibRaw, brightened to match"),
        (width + GAP, after, "nightrender"),
    ):
        figure.paste(image.resize((width, overview_height), Image.Resampling.LANCZOS), (left, 0))
        figure.paste(image.crop(DETAIL), (left, overview_height + GAP))
        ImageDraw.Draw(figure).text(
            (left + 8, overview_height + 12), label, "white", ImageFont.load_default(15)
        )
    figure.save(FIGURE_PATH, quality=92, subsampling=0)


if __name__ == "__main__":
    write_figure(Path(sys.argv[1]))
