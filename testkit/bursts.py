"""Simulated hand-held bursts, brackets and star sequences with a known answer. Scenes are linear sRGB."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from testkit.simulate import BLACK, WHITE, save_frame, simulate_frame


@dataclass(frozen=True)
class SimulatedSequence:
    #: The (H, W, 3) scene as each frame sees it, before noise.
    views: list
    #: The scene in the geometry of the reference frame.
    truth: np.ndarray
    #: Named boolean (H, W) regions of `truth`.
    regions: dict
    reference_index: int = 0


def remap_scene(scene, x, y):
    maps = x.astype(np.float32), y.astype(np.float32)
    return cv2.remap(scene.astype(np.float32), *maps, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT).clip(
        0
    )


def apply_motion_blur(image, length, angle):
    """Average `image` along a centered line of `length` pixels."""
    radius = int(length / 2) + 2
    y, x = np.indices((2 * radius + 1,) * 2) - radius
    kernel = sum(
        np.maximum(1 - abs(x - step * np.cos(angle)), 0) * np.maximum(1 - abs(y - step * np.sin(angle)), 0)
        for step in np.linspace(-length / 2, length / 2, 15)
    )
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def simulate_burst(scene, frame_count=8, seed=0, *, shift=8.0, parallax=1.5, blur=2.0, has_subject=True):
    """Hand-held views of `scene`. The first is the reference, and is sharp.

    The others are shifted by up to `shift` pixels and turned by up to 0.4°. A smooth depth map adds about
    `parallax` pixels. Half of them have motion blur up to `blur` pixels long. The subject is a textured disk
    that crosses the scene at 7 pixels a frame.
    """
    rng = np.random.default_rng(seed)
    height, width = scene.shape[:2]
    y, x = np.indices((height, width), np.float32)
    depth = cv2.resize(rng.normal(0, 1, (3, 4)), (width, height), interpolation=cv2.INTER_CUBIC)
    radius = min(height, width) / 10
    start = rng.uniform(0.3, 0.7, 2) * (width, height)
    heading = rng.uniform(0, 2 * np.pi)
    texture = cv2.resize(
        rng.uniform(0.02, 0.6, (height // 12, width // 12, 1)) * rng.uniform(0.3, 1, 3),
        (width, height),
        interpolation=cv2.INTER_CUBIC,
    )
    views = []
    for index in range(frame_count):
        view = scene.astype(np.float32)
        if has_subject:
            dx, dy = 7 * index * np.cos(heading), 7 * index * np.sin(heading)
            opacity = np.clip(radius - np.hypot(x - start[0] - dx, y - start[1] - dy), 0, 1)[..., None]
            view = (view + opacity * (remap_scene(texture, x - dx, y - dy) - view)).astype(np.float32)
        if index:
            offset, angle = rng.uniform(-1, 1, 2), np.radians(rng.uniform(-0.4, 0.4))
            displacement = shift + parallax * depth
            source_x = x + offset[0] * displacement - angle * (y - height / 2)
            source_y = y + offset[1] * displacement + angle * (x - width / 2)
            view = remap_scene(view, source_x, source_y)
            if index % 2 and blur:
                view = apply_motion_blur(view, rng.uniform(0.5, 1) * blur, rng.uniform(0, np.pi))
        views.append(view)
    return SimulatedSequence(views, views[0], {"subject": np.hypot(x - start[0], y - start[1]) < radius + 4})


def draw_stars(shape, positions, colors, sigma):
    """Return Gaussian spots at (x, y) `positions`, with peaks of `colors`."""
    image = np.zeros((shape[0] + 16, shape[1] + 16, 3), np.float32)
    offsets = np.arange(-4, 5)
    for (x, y), color in zip(positions, colors, strict=True):
        if -4 <= x < shape[1] + 3 and -4 <= y < shape[0] + 3:
            rows, columns = (
                np.exp(-((offsets + round(center) - center) ** 2) / (2 * sigma**2)) for center in (y, x)
            )
            image[round(y) + 4 : round(y) + 13, round(x) + 4 : round(x) + 13] += (
                np.outer(rows, columns)[..., None] * color
            )
    return image[8:-8, 8:-8]


def simulate_star_sequence(ground, frame_count=8, seed=0, *, step=3.0, sigma=0.9):
    """Tripod views of a turning sky above `ground`, behind a skyline of roofs and trees.

    The stars move about `step` pixels a frame, through a lens with barrel distortion. An aircraft crosses the
    reference, which is the middle frame, and a satellite crosses the first frame. `truth` has neither.
    """
    rng = np.random.default_rng(seed)
    height, width = shape = ground.shape[:2]
    y, x = np.indices(shape, np.float32)
    skyline = np.repeat(rng.uniform(0.6, 0.72, 12), width // 12 + 1)[:width] * height
    for center in rng.uniform(0, width, 5):  # trees
        outline = 0.45 * height + 3 * np.abs(x[0] - center) + rng.normal(0, 4, width)
        skyline = np.minimum(skyline, outline)
    opacity = cv2.GaussianBlur(np.clip(y - skyline, 0, 1).astype(np.float32), (0, 0), 0.6)[..., None]
    glow = (0.025 + 0.04 * y / height)[..., None] * [0.8, 0.9, 1.2]

    star_count = height * width // 250
    focal_length = 0.8 * width
    directions = np.column_stack(
        [rng.uniform(-0.8, 0.8, (star_count, 2)) * (width, height), np.full(star_count, focal_length)]
    )
    colors = np.minimum(0.05 * rng.pareto(1.1, (star_count, 1)) + 0.03, 3) * rng.uniform(
        0.75, 1, (star_count, 3)
    )
    pole = np.array([rng.uniform(-0.5, 0.5), -0.7, 0.5])
    reference_index, views = frame_count // 2, []
    for index in range(frame_count):
        rotation = cv2.Rodrigues(
            pole / np.linalg.norm(pole) * (index - reference_index) * step / focal_length
        )[0]
        rotated = directions @ rotation.T
        projected = rotated[:, :2] / rotated[:, 2:]
        distorted = projected * (1 - 0.04 * np.square(projected).sum(1, keepdims=True))
        positions = distorted * focal_length + (width / 2, height / 2)
        sky = glow + draw_stars(shape, positions, colors, sigma)
        views.append((sky + opacity * (ground - sky)).astype(np.float32))
        if index == reference_index:
            truth, is_star = views[-1], colors[:, 1] > 0.5
            star_positions = np.rint(positions[is_star]).astype(int)

    regions = {"sky": opacity[..., 0] < 0.01, "ground": opacity[..., 0] > 0.99}
    regions["skyline"] = (
        cv2.dilate((~regions["sky"]).astype(np.uint8), np.ones((25, 25))).astype(bool) & regions["sky"]
    )
    for name, index, row, slope, level in (
        ("aircraft", reference_index, 0.1, 0.15, 0.6),
        ("satellite", 0, 0.35, -0.1, 0.25),
    ):
        trail = np.exp(-((y - row * height - slope * (x - width / 2)) ** 2) / 2) * (
            abs(x - width / 2) < width / 5
        )
        views[index] = views[index] + level * trail[..., None].astype(np.float32)
        regions[name] = trail > 0.005
    regions["star centers"] = np.zeros(shape, bool)
    is_inside = ((star_positions > 8) & (star_positions < (width - 8, height - 8))).all(1)
    regions["star centers"][*star_positions[is_inside].T[::-1]] = True
    regions["star centers"] &= regions["sky"] & ~regions["skyline"]
    return SimulatedSequence(views, truth, regions, reference_index)


def add_lamp(scene):
    """Return `scene` with an orange lamp of up to 3.2 times white behind a grille, and the lamp's region."""
    height, width = scene.shape[:2]
    y, x = np.indices((height, width))
    radius = min(height, width) / 8
    distance = np.hypot(x - width / 2, y - height / 3) / radius
    profile = 1 / (1 + distance**8) * (0.8 + 0.2 * np.cos(x * 0.6))
    return (scene + profile[..., None] * [3.2, 2.2, 1.2]).astype(np.float32), distance < 0.9


def write_sequence(directory, views, noise, stops=0, *, pattern="RGGB", seed=0, offsets=None, **defects):
    """Write each of `views` as a DNG, and return the paths.

    Args:
        stops: The underexposure of the sequence, which the baseline exposure compensates.
        offsets: For a bracket, each frame's exposure in stops, which its shutter time states.
        defects: `hot_fraction`, of samples that are hot in every frame; `row_std`, of the row noise as a
            fraction of white; and `clip_at_black`.
    """
    directory.mkdir(parents=True, exist_ok=True)
    paths = []
    for index, view in enumerate(views):
        offset = offsets[index] if offsets else 0
        frame = simulate_frame(view, noise, stops - offset, pattern, seed=seed * 1000 + index)
        frame = replace(
            frame, samples=_add_defects(frame.samples, seed, index, **defects), baseline_exposure=stops
        )
        tags = {"ExposureTime": 2**offset / 32, "ISOSpeedRatings": 800} if offsets else {}
        paths.append(save_frame(frame, directory / f"frame{index}.dng", pattern, tags=tags))
    return paths


def _add_defects(samples, seed, index, hot_fraction=0.0, row_std=0.0, clip_at_black=False):
    fixed_rng, frame_rng = np.random.default_rng(seed), np.random.default_rng([seed, index])
    offsets = (fixed_rng.random(samples.shape) < hot_fraction) * fixed_rng.uniform(0.1, 1, samples.shape)
    offsets += frame_rng.normal(0, row_std, len(samples)).reshape(-1, *[1] * (samples.ndim - 1))
    return np.rint(samples + offsets * (WHITE - BLACK)).clip(BLACK * clip_at_black, WHITE).astype(np.uint16)


def measure_star_width(luminance, centers):
    """Return the RMS radius in pixels of the mean star at the boolean `centers` of a linear (H, W) image."""
    y, x = np.indices((9, 9)) - 4
    squared_radius = x * x + y * y
    patch = np.mean([luminance[row + y, column + x] for row, column in np.argwhere(centers)], axis=0)
    profile = (patch - np.median(patch[squared_radius > 12])) * (squared_radius <= 9)
    return float(np.sqrt((profile * squared_radius).sum() / profile.sum()))
