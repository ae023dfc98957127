"""Streams a frame through inference, geometry and tone mapping. No full-size float image exists."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from nightrender.arrays import Array
from nightrender.frame import AnyArray, Rect
from nightrender.inference.backend import Backend
from nightrender.inference.tile_readers import TileReader
from nightrender.inference.tiling import Tile, TiledInference, TileFilter
from nightrender.rendering.coordinates import Geometry
from nightrender.rendering.geometry import Block, plan_blocks, resample_block
from nightrender.rendering.output_buffer import OutputBuffer
from nightrender.rendering.tile_buffer import TileBuffer, assemble_window
from nightrender.settings import ImageSpec

#: Called with the completed fraction of a render, from 0 to 1.
ProgressCallback = Callable[[float], None]


class Rendition(NamedTuple):
    #: (3, h, w) output values in [0, 1].
    rgb: Array
    #: (1, h, w) HDR gain in [0, 1], as a fraction of the headroom in stops; only for the image kind "hdr".
    gain_map: Array | None = None


class OutputTransform(Protocol):
    """From linear RGB on the canvas to output values."""

    @property
    def margin(self) -> int:
        """The pixels around a block that `apply` reads."""

    def apply(self, linear_rgb: Array, rect: Rect) -> Rendition:
        """Return the output for `rect`, from float32 pixels of `rect.expand(margin)`; it may modify them."""


@dataclass(frozen=True)
class RenderPlan:
    """The steps between a frame's samples and its output image, in order."""

    reader: TileReader
    #: Output pixels of the network per packed pixel, along one side.
    scale: int
    #: Turns each tile of the network's output into linear RGB.
    filter_tile: TileFilter
    geometry: Geometry
    transform: OutputTransform
    spec: ImageSpec
    dither: bool


def execute_plan(
    plan: RenderPlan, backend: Backend, tile_size: int, progress: ProgressCallback
) -> tuple[AnyArray, AnyArray | None]:
    """Return the upright (H, W, 3) image, and its (H, W) uint8 gain map if `plan.spec` asks for HDR.

    Each block is rendered as soon as the tiles under it are, and `tile_size` is in sensor pixels.

    Raises:
        DeviceError: If the network's output is not finite.
    """
    space, geometry = backend.space, plan.geometry
    image = OutputBuffer(geometry, 3, plan.spec.depth, space, dither=plan.dither)
    gain_map = OutputBuffer(geometry, 1, 8, space, dither=False) if plan.spec.kind == "hdr" else None
    blocks = plan_blocks(geometry, backend.block_shape, plan.transform.margin, space)
    buffer = TileBuffer([block.window for block in blocks])
    inference = TiledInference(backend, plan.reader, buffer.bounds, tile_size // 2, plan.scale)

    def render_block(block: Block, tiles: list[Tile]) -> None:
        linear_rgb = resample_block(assemble_window(block.window, tiles, space), block, geometry, space)
        rendition = plan.transform.apply(linear_rgb, block.rect)
        image.write_block(block.rect, rendition.rgb)
        if gain_map:
            gain_map.write_block(block.rect, rendition.gain_map)

    with _open_executor(backend.thread_count) as executor:
        futures = []
        for tile_index, tile in enumerate(inference.generate_tiles(executor, plan.filter_tile)):
            if space.is_host:  # before NaN reaches the later steps; a GPU is asked once, at the end
                inference.check_finite()
            futures += [executor.submit(render_block, blocks[i], tiles) for i, tiles in buffer.add_tile(tile)]
            progress(tile_index / len(inference))
        for future in futures:
            future.result()
    pixels = image.download_image()
    inference.check_finite()
    progress(1)
    return pixels, gain_map.download_image()[..., 0] if gain_map else None


class _InlineExecutor(Executor):
    """Runs each call at once, on the calling thread."""

    def submit[Result](self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_result(function(*args, **kwargs))
        return future


@contextmanager
def _open_executor(thread_count: int) -> Iterator[Executor]:
    executor = ThreadPoolExecutor(thread_count) if thread_count > 1 else _InlineExecutor()
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)
