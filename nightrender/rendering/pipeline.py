"""Renders one calibrated frame: analyze, infer, apply geometry, tone-map, quantize."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from nightrender.analysis.metering import Metering, meter_frame
from nightrender.analysis.noise import resolve_noise_profile
from nightrender.arrays import HOST, Array, ArraySpace
from nightrender.color import remove_srgb_curve
from nightrender.errors import DeviceError, UsageError
from nightrender.frame import AnyArray, Frame, HdrImage, LinearPicture, NoiseProfile, Rect
from nightrender.inference.factory import TORCH_FALLBACK_NOTE, create_backend, has_onnx_runtime
from nightrender.inference.fork_guard import guard_against_fork
from nightrender.inference.tile_readers import PairedTileReader, SensorTileReader
from nightrender.preprocessing.binning import bin_frame
from nightrender.preprocessing.packing import PackedFrameView
from nightrender.preprocessing.paired import build_paired_input, is_aligned
from nightrender.rendering.coordinates import Geometry
from nightrender.rendering.detail import RESTORED_BANDS, restore_detail
from nightrender.rendering.equalization import compute_equalization_gains
from nightrender.rendering.linear_filters import (
    add_grain,
    desaturate_highlights,
    raise_clipped_channels,
    suppress_grid,
)
from nightrender.rendering.streaming import OutputTransform, ProgressCallback, RenderPlan, execute_plan
from nightrender.rendering.tone_curves import HDR_HEADROOM_STOPS, HDR_OFFSET
from nightrender.rendering.tone_mapping import ToneMapper
from nightrender.rendering.transforms import SensorScaleTransform, SrgbTransform
from nightrender.settings import PREVIEW_SIZE, ImageSpec, Settings, make_linear_settings
from nightrender.weights.config import MAX_LINEAR_VALUE, InputKind
from nightrender.weights.graphs import NetworkInput
from nightrender.weights.noise_bands import classify_noise_band
from nightrender.weights.serialization import read_weights

MIN_TILE_SIZE = 64
#: The settings that sRGB-output models cannot follow, since they decide tone and color themselves.
_LINEAR_OUTPUT_SETTINGS = (
    *("look", "exposure", "wb", "tint", "denoise", "sharpen"),
    *("shadows", "contrast", "saturation", "blacks", "highlights"),
)

RenderedImage = AnyArray | HdrImage | LinearPicture


def analyze_frame(frame: Frame, settings: Settings, spec: ImageSpec) -> Metering:
    """Measure all that depends on the whole frame. This needs no weights, so a worker process can do it."""
    return meter_frame(frame, make_linear_settings(settings) if spec.kind == "linear" else settings)


class Pipeline:
    """One weights file on one device. Its methods may be called from several threads.

    Raises:
        UsageError: If `tile_size` is below MIN_TILE_SIZE.
        WeightsError: If the weights cannot be read.
        DeviceError: If `device` cannot be used.
    """

    def __init__(
        self, model: str | os.PathLike[str] = "fast", device: str = "auto", tile_size: int | None = None
    ) -> None:
        if tile_size is not None and tile_size < MIN_TILE_SIZE:
            raise UsageError(f"tile must be at least {MIN_TILE_SIZE} pixels, not {tile_size}")
        with guard_against_fork(uses_torch=device.startswith(("cuda", "mps")) or not has_onnx_runtime()):
            self.weights = read_weights(model)
            self.backend = create_backend(self.weights, device)
        self.device, self.fingerprint = self.backend.device, self.weights.fingerprint
        self.weights_path = self.weights.path
        self.has_linear_output = self.weights.config.output == "linear"
        #: What the user should be told once, whatever is rendered.
        self.notes = (TORCH_FALLBACK_NOTE,) if self.device == "cpu" and not has_onnx_runtime() else ()
        self._tile_size = tile_size

    def validate_settings(self, settings: Settings, spec: ImageSpec) -> None:
        """Raise UsageError, naming them, if there are options that these weights cannot apply."""
        if self.has_linear_output:
            return
        refused = [f"--{name}" for name in settings.list_changed_fields() if name in _LINEAR_OUTPUT_SETTINGS]
        refused += {"sdr": [], "hdr": ["--hdr"], "linear": ["--format dng"]}[spec.kind]
        if refused:
            raise UsageError(f"these weights output finished sRGB, so {' and '.join(refused)} cannot apply")

    def render_frame(
        self,
        frame: Frame,
        settings: Settings,
        spec: ImageSpec,
        *,
        metering: Metering | None = None,
        progress: ProgressCallback | None = None,
    ) -> RenderedImage:
        """Return the upright image of the kind that `spec` names.

        Args:
            frame: A calibrated frame.
            settings: Of these, the ones that apply after calibration.
            spec: The kind of image.
            metering: The result of `analyze_frame`, if it exists already, as in a smoothed sequence.
            progress: Called with the completed fraction. An exception that it raises ends the render.

        Raises:
            UsageError: If a setting cannot apply to these weights or this frame.
            DeviceError: If memory runs out even with the smallest tiles, or the output is not finite.
        """
        self.validate_settings(settings, spec)
        space = self.backend.space
        tile_size = self._tile_size or self.backend.choose_tile_size(frame.height * frame.width)
        with guard_against_fork(uses_torch=space is not HOST):
            if not self.has_linear_output:
                scale = self.weights.config.scale
                build_plan = partial(_plan_srgb_output, frame, settings, spec, scale, space)
                return self._execute(build_plan, tile_size, progress)[0]
            with ThreadPoolExecutor(1) as executor:
                get_metering = executor.submit(
                    lambda: metering or analyze_frame(frame, settings, spec)
                ).result
                build_plan = partial(_plan_linear_output, frame, settings, spec, get_metering, space)
                pixels, gain_map = self._execute(build_plan, tile_size, progress)
        if gain_map is not None:
            return HdrImage(pixels, gain_map, HDR_HEADROOM_STOPS, HDR_OFFSET)
        if spec.kind == "linear":
            return _build_linear_picture(pixels, frame, settings, get_metering())
        return pixels

    def _execute(
        self, build_plan: Callable[[], RenderPlan], tile_size: int, progress: ProgressCallback | None
    ) -> tuple[AnyArray, AnyArray | None]:
        """Execute the plan, halving `tile_size` after each out-of-memory error."""

        def render(tile_size: int) -> tuple[AnyArray, AnyArray | None]:
            return execute_plan(build_plan(), self.backend, tile_size, progress or (lambda fraction: None))

        while tile_size >= MIN_TILE_SIZE:
            try:
                return self.backend.execute(partial(render, tile_size))
            except MemoryError:
                tile_size //= 2
        raise DeviceError(f"{self.device} ran out of memory even with tiles of {2 * tile_size} pixels")


def _plan_linear_output(
    frame: Frame, settings: Settings, spec: ImageSpec, get_metering: Callable[[], Metering], space: ArraySpace
) -> RenderPlan:
    """Plan a render with a linear-output model. The frame is uploaded before `get_metering` is waited for.

    Above 1, `settings.denoise` tells the network of more noise than there is. Below 1 that would leave
    blotches, so the network removes all noise and some is added back as grain.
    """
    full_height = frame.height
    if settings.preview and settings.crop is None:
        frame = bin_frame(replace(frame, noise=get_metering().noise), PREVIEW_SIZE)
    is_binned = frame.height < full_height
    view = PackedFrameView(_upload_frame(frame, space), space)
    metering = get_metering()
    noise = (frame.noise or resolve_noise_profile(frame)) if is_binned else metering.noise
    geometry = _build_geometry(frame, settings, source_origin=view.sample_rect[:2])
    transform: OutputTransform
    if spec.kind == "linear":
        # As bright as an editor is likely to make the image, short of losing highlights.
        exposure = max(min(2**metering.stops, MAX_LINEAR_VALUE / float(metering.white_balance.max())), 1.0)
        transform = SensorScaleTransform(metering.white_balance * exposure, space)
        spec = replace(spec, depth=16)
    else:
        transform = ToneMapper(frame, metering, settings, spec, geometry, space)
        exposure = transform.network_gain
    gain = metering.white_balance * exposure
    variance_scale = max(settings.denoise, 1) ** 2
    stated_noise = NoiseProfile(noise.shot * variance_scale, noise.read * variance_scale)
    band = _classify_frame(frame, stated_noise, float(gain[1]))
    # Binning makes a star as small as a hot pixel, and merging has removed hot pixels already.
    hot_pixel_noise = None if is_binned or frame.variance_map is not None else noise
    equalization = compute_equalization_gains(metering, gain, max(frame.height, frame.width))
    reader = SensorTileReader(
        replace(view, hot_pixel_noise=hot_pixel_noise), gain, equalization, stated_noise, band
    )
    # A binned mosaic has false colors at fine detail, which the network removes.
    restores_detail = frame.pattern is None and not is_binned and band in RESTORED_BANDS

    def filter_tile(camera_rgb: Array, rect: Rect, inputs: NetworkInput) -> Array:
        if restores_detail:
            camera_rgb = restore_detail(camera_rgb, inputs)
        if inputs.kind == InputKind.MOSAIC:
            camera_rgb = raise_clipped_channels(camera_rgb, inputs, space)
        camera_rgb /= view.read_map(equalization, rect)
        camera_rgb = desaturate_highlights(suppress_grid(camera_rgb, gain, space), gain, space)
        if settings.denoise < 1:
            return add_grain(camera_rgb, view, rect, gain, noise, 1 - settings.denoise)
        return camera_rgb

    return RenderPlan(reader, 2, filter_tile, geometry, transform, spec, dither=True)


def _plan_srgb_output(
    frame: Frame, settings: Settings, spec: ImageSpec, scale: int, space: ArraySpace
) -> RenderPlan:
    """Plan a render with an sRGB-output model, whose image is not dithered.

    An NTIRE frame at scale 1 is on its target's grid already. Any other frame comes out at the sensor's size.
    """
    reader = PairedTileReader(build_paired_input(frame, scale), space)
    geometry = _build_geometry(
        frame, settings, PackedFrameView(frame).sample_rect[:2], source_scale=scale / 2
    )
    if is_aligned(frame, scale):
        target = Rect(0, 0, *reader.shape)
        geometry = Geometry(target, target, user_crop=geometry.user_crop, max_size=geometry.max_size)
    transform = SrgbTransform(spec.color_space, space)
    return RenderPlan(
        reader, scale, lambda srgb, *_: remove_srgb_curve(srgb), geometry, transform, spec, dither=False
    )


def _build_geometry(
    frame: Frame, settings: Settings, source_origin: tuple[int, int], source_scale: float = 1
) -> Geometry:
    return replace(
        Geometry.from_frame(frame),
        source_origin=source_origin,
        source_scale=source_scale,
        user_crop=settings.crop,
        max_size=settings.size or (PREVIEW_SIZE if settings.preview else None),
    )


def _upload_frame(frame: Frame, space: ArraySpace) -> Frame:
    variance_map = None if frame.variance_map is None else space.upload(frame.variance_map)
    return replace(frame, samples=space.upload(frame.samples), variance_map=variance_map)


def _classify_frame(frame: Frame, noise: NoiseProfile, green_gain: float) -> str:
    factor = frame.estimate_variance_factor()
    return classify_noise_band(green_gain, noise.shot[1] * factor, noise.read[1] * factor)


def _build_linear_picture(
    camera_rgb: AnyArray, frame: Frame, settings: Settings, metering: Metering
) -> LinearPicture:
    return LinearPicture(
        camera_rgb,
        metering.white_balance,
        frame.xyz_to_camera,
        frame.camera_to_srgb,
        baseline_exposure=frame.baseline_exposure + settings.exposure,
        camera=frame.camera,
        is_distortion_corrected=frame.warp is not None,
        is_vignetting_corrected=frame.shading is not None,
        metered_exposure=metering.stops + settings.exposure,
    )
