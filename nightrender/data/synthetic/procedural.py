"""Procedural images of what photos lack: stars, lamps, bokeh, neon text and pixel-level texture.

Each `draw_*` function returns (size, size, 3) float32 linear sRGB with white at 1, and depends only on `rng`.
"""

import string

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from nightrender.color import srgb_to_linear
from nightrender.frame import FloatArray

#: Shapes are drawn at this multiple of the output size, for antialiasing.
_OVERSAMPLE = 2
_STAR_RADIUS = 5


def _sample_color(rng: Generator, saturation: float, value: float) -> tuple[int, ...]:
    tint = 1 - saturation * rng.random(3)
    return tuple(int(255 * value * channel / tint.max()) for channel in tint)


def _sample_linear_color(rng: Generator, saturation: float) -> FloatArray:
    return srgb_to_linear(np.array(_sample_color(rng, saturation, 1)) / 255)


def _create_canvas(size: int, fill: tuple[int, ...] = (0, 0, 0)) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGB", (size * _OVERSAMPLE,) * 2, fill)
    return image, ImageDraw.Draw(image)


def _downsample_to_linear(image: Image.Image) -> FloatArray:
    linear = srgb_to_linear(np.arange(256) / 255).astype(np.float32)[np.asarray(image)]
    phases = range(_OVERSAMPLE)
    return np.mean([linear[y::_OVERSAMPLE, x::_OVERSAMPLE] for y in phases for x in phases], axis=0)


def draw_stars(
    rng: Generator, size: int, max_density: float = 0.008, max_tint_stops: float = 0
) -> FloatArray:
    """Draw Gaussian points two to four pixels wide on black, with a power-law distribution of brightness.

    Args:
        max_density: The upper limit of the random number of stars per pixel.
        max_tint_stops: The maximum attenuation of each channel of a star, which saturates its color.
    """
    star_count = int(size * size * max_density * 0.08 ** rng.random())
    offsets = np.arange(-_STAR_RADIUS, _STAR_RADIUS + 1)
    distances = offsets - rng.uniform(-0.5, 0.5, (2, star_count, 1))
    sigma = rng.uniform(0.6, 1.4) * np.exp(rng.normal(0, 0.06, (2, 1, 1)))
    row_profiles, column_profiles = np.exp(-0.5 * (distances / sigma) ** 2)
    peaks = np.minimum(0.03 * (1 - rng.random((star_count, 1))) ** -1.1, 1.5)
    colors = np.exp(rng.normal(0, rng.uniform(0.15, 0.45), (star_count, 1)) * (1, 0, -1.3)) * peaks
    if max_tint_stops:
        stops = rng.uniform(0, max_tint_stops, (star_count, 3))
        colors *= 2 ** (stops.min(axis=1, keepdims=True) - stops)
    rows, columns = (rng.integers(size, size=(2, star_count, 1)) + offsets) % size
    profiles = row_profiles[:, :, None] * column_profiles[:, None]
    indices = (rows[:, :, None] * size + columns[:, None]).ravel()
    planes = [np.bincount(indices, (profiles * c[:, None, None]).ravel(), size * size) for c in colors.T]
    return np.stack(planes, axis=1).reshape(size, size, 3).astype(np.float32)


def draw_star_field(rng: Generator, size: int) -> FloatArray:
    """Draw a night sky with dense, faint stars. Without such scenes, the network joins stars into lines."""
    sky_color = _sample_linear_color(rng, 0.3) * 0.004 * 15 ** rng.random()
    stars = draw_stars(rng, size, max_density=0.04) * 0.3 * 6 ** rng.random()
    return (sky_color + stars).clip(max=2).astype(np.float32)


def draw_beacons(rng: Generator, size: int) -> FloatArray:
    """Draw distant lights in saturated colors on black. In a mosaic they resemble hot pixels."""
    return draw_stars(rng, size, max_tint_stops=6) * 2


def draw_signs(rng: Generator, size: int) -> FloatArray:
    """Draw glowing text in saturated colors on black."""
    image, draw = _create_canvas(size)
    for _ in range(size * size // 5000):
        font = ImageFont.load_default(int(_OVERSAMPLE * 7 * 7 ** rng.random()))
        text = "".join(rng.choice(list(string.ascii_letters + string.digits + "  "), rng.integers(3, 10)))
        x, y = rng.uniform(-0.05, 1, 2) * image.width
        draw.text(
            (x, y), text, _sample_color(rng, 1, rng.uniform(0.4, 1)), font, stroke_width=int(rng.integers(2))
        )
    return (
        _downsample_to_linear(image)
        + _downsample_to_linear(image.filter(ImageFilter.GaussianBlur(10))) * rng.random()
    )


def draw_lamps(rng: Generator, size: int) -> FloatArray:
    """Draw round lamps with halos, and grids of lit windows, on black."""
    image, draw = _create_canvas(size)
    for _ in range(size * size // 40000 + 1):
        left, top = rng.random(2) * image.width
        width, height, gap = rng.uniform(3, 18, 3)
        for row, column in np.argwhere(rng.random(tuple(rng.integers(2, 12, 2))) < 0.6):
            x, y = left + column * (width + gap / 2), top + row * (height + gap / 2)
            draw.rectangle((x, y, x + width, y + height), _sample_color(rng, 0.3, rng.uniform(0.2, 0.6)))
    for _ in range(size * size // 6000 + 1):
        x, y = rng.random(2) * image.width
        draw.circle((x, y), 2 * 20 ** (rng.random() ** 2), _sample_color(rng, rng.choice([0.2, 0.6, 1]), 1))
    return (
        _downsample_to_linear(image)
        + _downsample_to_linear(image.filter(ImageFilter.GaussianBlur(rng.uniform(4, 20)))) * 0.5
    )


def draw_glows(rng: Generator, size: int) -> FloatArray:
    """Draw lamps in haze, with peaks up to 8: smooth gradients along which the channels clip in turn."""
    haze, (rows, columns) = np.zeros((size, size, 3), np.float32), np.ogrid[:size, :size]
    for _ in range(size * size // 12000 + 1):
        row, column = rng.random(2) * size
        distance_squared = ((rows - row) ** 2 + (columns - column) ** 2) / (2 * 10 ** rng.random()) ** 2
        color = _sample_linear_color(rng, rng.choice([0.3, 0.7, 1]))
        haze += (1 + distance_squared[..., None]) ** -rng.uniform(1.5, 3) * color * rng.uniform(2, 8)
    return haze


def draw_bokeh(rng: Generator, size: int) -> FloatArray:
    """Draw defocused lamps, up to 3: overlapping uniform discs in which some channels clip throughout."""
    discs, (rows, columns) = np.zeros((size, size, 3), np.float32), np.ogrid[:size, :size]
    radius, rim = rng.uniform(15, 60), rng.uniform(1, 6)
    for _ in range(int(size * size / (8 * radius * radius)) + 1):
        row, column = rng.random(2) * size
        inside = ((radius - np.hypot(rows - row, columns - column)) / rim).clip(0, 1)
        color = _sample_linear_color(rng, rng.choice([0.3, 0.7, 1]))
        discs += inside[..., None] * color * 3 * 0.1 ** rng.random()
    return discs


def draw_clutter(rng: Generator, size: int) -> FloatArray:
    """Draw a dead-leaves image of discs, squares, lines and gratings at all sizes and orientations."""
    saturation, contrast = rng.uniform(0.1, 0.8), rng.uniform(0.3, 0.9)
    image, draw = _create_canvas(size, _sample_color(rng, saturation, 0.4))
    for _ in range(size * size // 150):
        x, y = rng.random(2) * image.width
        radius = min(3 * (1 - rng.random()) ** -0.65, 120)
        color = _sample_color(rng, saturation, 1 - contrast * rng.random() ** 0.6)
        angle, kind = rng.uniform(0, np.pi), rng.random()
        dx, dy = np.cos(angle), np.sin(angle)
        if kind < 0.5:
            draw.circle((x, y), radius, color)
        elif kind < 0.85:
            draw.regular_polygon((x, y, radius), 4, np.degrees(angle) * (kind < 0.7), color)
        else:
            pitch = rng.uniform(5, 14)
            for shift in np.arange(int(2 * radius / pitch) if kind < 0.93 else 1) * pitch:
                start = (x - dy * shift, y + dx * shift)
                draw.line((*start, start[0] + 4 * radius * dx, start[1] + 4 * radius * dy), color, 2)
    return _downsample_to_linear(image) * 0.7


def draw_night_scene(rng: Generator, size: int) -> FloatArray:
    """Draw unevenly lit clutter below a starry sky, with lamps and signs."""
    rows = np.linspace(0, 1, size, dtype=np.float32)[:, None, None]
    roofs = np.repeat(rng.uniform(0.1, 0.5, size // 24 + 1), 24)[:size, None]
    sky = np.array(_sample_color(rng, 0.7, 1)) / 255 * (0.02 + 0.08 * rows) + 0.3 * draw_stars(rng, size)
    light = np.exp(np.sin(rng.uniform(3, 9) * rows + rng.uniform(2, 7) * rows.transpose(1, 0, 2)) - 1.2)
    street = draw_clutter(rng, size) * light + 2 * draw_lamps(rng, size) + 0.7 * draw_signs(rng, size)
    return np.where(rows < roofs, sky, street).astype(np.float32)


#: Images on black that are added to scenes.
LIGHT_SOURCES = (draw_stars, draw_beacons, draw_lamps, draw_glows, draw_bokeh, draw_signs)
