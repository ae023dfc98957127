"""The public renderer: load it once, then render any number of files or frames. It never prints or exits."""

import os
from collections.abc import Sequence
from typing import cast

from nightrender.encoding import Output
from nightrender.frame import AnyArray, Frame, HdrImage, LinearPicture
from nightrender.inference.fork_guard import guard_against_fork
from nightrender.job import render_to_file
from nightrender.preparation import FrameSource, prepare_capture
from nightrender.rendering.pipeline import Pipeline, RenderedImage
from nightrender.rendering.streaming import ProgressCallback
from nightrender.settings import ColorSpace, Depth, ImageSpec, Settings

#: A path or a Frame; or a list of them, to merge into one image.
Source = FrameSource | Sequence[FrameSource]

_DEFAULT_SETTINGS = Settings()
_DEFAULT_OUTPUT = Output()


class Renderer:
    """pHVI-ISPNet on one device. Its methods may be called from several threads.

    Each method takes `progress`, which is called with the completed fraction from 0 to 1. An exception that
    it raises ends the render.

    Args:
        model: "fast", "paper" or a weights file.
        device: "auto", "cpu", "cuda", "cuda:N", "mps" or "webgpu".
        tile: The side in sensor pixels of the tiles that the network takes; by default it suits the device.

    Raises:
        WeightsError: If the weights cannot be read.
        DeviceError: If the device cannot be used.
    """

    def __init__(
        self, model: str | os.PathLike[str] = "fast", device: str = "auto", tile: int | None = None
    ) -> None:
        self.pipeline = Pipeline(model, device, tile)
        #: The device in use, such as "cpu".
        self.device = self.pipeline.device

    def render(
        self,
        source: Source,
        settings: Settings = _DEFAULT_SETTINGS,
        *,
        depth: Depth = 8,
        color_space: ColorSpace = "srgb",
        progress: ProgressCallback | None = None,
    ) -> AnyArray:
        """Return the upright (H, W, 3) image: uint8, uint16 at depth 16, or float32 in [0, 1] at depth 32."""
        return cast(AnyArray, self._render(source, settings, ImageSpec("sdr", depth, color_space), progress))

    def render_hdr(
        self,
        source: Source,
        settings: Settings = _DEFAULT_SETTINGS,
        *,
        color_space: ColorSpace = "srgb",
        progress: ProgressCallback | None = None,
    ) -> HdrImage:
        """Return the 8-bit image of `render` with the gain map of its HDR rendition."""
        return cast(HdrImage, self._render(source, settings, ImageSpec("hdr", 8, color_space), progress))

    def render_linear(
        self,
        source: Source,
        settings: Settings = _DEFAULT_SETTINGS,
        *,
        progress: ProgressCallback | None = None,
    ) -> LinearPicture:
        """Return the denoised image in linear camera RGB, with no look applied."""
        return cast(LinearPicture, self._render(source, settings, ImageSpec("linear", 16), progress))

    def render_file(
        self,
        source: Source,
        destination: str | os.PathLike[str],
        settings: Settings = _DEFAULT_SETTINGS,
        output: Output = _DEFAULT_OUTPUT,
        *,
        overwrite: bool = False,
        progress: ProgressCallback | None = None,
    ) -> None:
        """Render and save, in the format that the suffix of `destination` names.

        Raises:
            OutputError: If the file cannot be written, or would replace one that it must not.
        """
        sources = _list_sources(source)
        with guard_against_fork():
            render_to_file(
                self.pipeline, sources, destination, settings, output, overwrite=overwrite, progress=progress
            )

    def _render(
        self, source: Source, settings: Settings, spec: ImageSpec, progress: ProgressCallback | None
    ) -> RenderedImage:
        self.pipeline.validate_settings(settings, spec)
        with guard_against_fork():
            frame = prepare_capture(_list_sources(source), settings).frame
        return self.pipeline.render_frame(frame, settings, spec, progress=progress)


def _list_sources(source: Source) -> list[FrameSource]:
    return [source] if isinstance(source, str | os.PathLike | Frame) else list(source)
