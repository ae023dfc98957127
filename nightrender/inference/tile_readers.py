"""Readers that turn any rectangle of a frame into network input. Rectangles are in packed pixels."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from nightrender.arrays import Array, ArraySpace, get_namespace
from nightrender.frame import FloatArray, NoiseProfile, Rect
from nightrender.preprocessing.packing import RGGB, PackedFrameView
from nightrender.weights.config import InputKind
from nightrender.weights.graphs import NetworkInput


class TileReader(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def band(self) -> str | None:
        """The noise band whose weights apply, if any."""

    @property
    def patch_size(self) -> int:
        """The side of the patches over which attention is pooled."""

    @property
    def margin(self) -> int:
        """How far tiles extend past the frame's edges: a multiple of 8."""

    @property
    def halo(self) -> int:
        """How far a tile's input extends past its output: a multiple of 8."""

    def read_tile(self, rect: Rect) -> NetworkInput:
        """Return a batch of one for `rect`, which may reach past the frame's edges."""

    def read_patch(self, rect: Rect) -> NetworkInput:
        """Return the same for pooling attention, which single samples do not affect."""


class SensorTileReader:
    """Input for linear-output models: packed planes from a Bayer sensor, and all samples from any other.

    Args:
        view: The frame.
        gain: (3,) exposure times white balance.
        equalization: (3, R, C) further gains over the whole frame, from `rendering.equalization`.
        noise: The noise profile to tell the network, before the frame's variance map.
        band: The frame's noise band. Only Bayer frames have weights for each band.
    """

    patch_size = 64
    #: Reflected samples, so that the convolutions' zero padding leaves no rim on the image.
    margin = 8

    def __init__(
        self,
        view: PackedFrameView,
        gain: FloatArray,
        equalization: FloatArray,
        noise: NoiseProfile,
        band: str,
    ) -> None:
        self._view, self.shape, self._equalization = view, view.shape, equalization
        self._patch_view = replace(view, hot_pixel_noise=None)
        if view.bayer_margins:
            self._kind = InputKind.BAYER
        else:
            self._kind = InputKind.RGB if view.frame.pattern is None else InputKind.MOSAIC
        self.band = band if self._kind == InputKind.BAYER else None
        # Tiles disagree in proportion to the noise, so all but the noisiest frames need less overlap.
        self.halo = 16 if band == "high" else 8
        colors = RGGB if self._kind == InputKind.BAYER else slice(None)
        parameters = np.array([gain, noise.shot, noise.read], np.float32)[:, colors, None, None]
        self._gain, self._shot, self._read = view.space.upload(parameters)

    def read_tile(self, rect: Rect) -> NetworkInput:
        return self._read_input(self._view, rect)

    def read_patch(self, rect: Rect) -> NetworkInput:
        return self._read_input(self._patch_view, rect)

    def _read_input(self, view: PackedFrameView, rect: Rect) -> NetworkInput:
        measured = None
        if self._kind == InputKind.BAYER:
            samples, shading = view.read_packed(rect)
        else:
            samples, all_measured, shading = view.read_unpacked(rect)
            measured = all_measured[None] if self._kind == InputKind.MOSAIC else None
        variance = view.read_variance(rect, step=2 if self._kind == InputKind.BAYER else 1)
        gain = self._read_equalization(rect) * (shading * self._gain)
        shot, read = variance * self._shot, variance * self._read
        return NetworkInput(self._kind, samples[None], gain[None], shot[None], read[None], measured)

    def _read_equalization(self, rect: Rect) -> Array:
        if self._kind != InputKind.BAYER:
            return self._view.read_map(self._equalization, rect)
        sites = zip(RGGB, [(0, 0), (0, 1), (1, 0), (1, 1)], strict=True)
        planes = [self._view.read_map(self._equalization[color], rect, site) for color, site in sites]
        return get_namespace(planes[0]).stack(planes)


class PairedTileReader:
    """Input for sRGB-output models, from the (4, h, w) planes of `build_paired_input`."""

    band = None
    #: These models rely on attention for the image's tone, so their patches are large.
    patch_size = 384
    margin = 0
    halo = 16

    def __init__(self, planes: FloatArray, space: ArraySpace) -> None:
        self._planes, self._space = space.upload(planes), space
        self.shape = (planes.shape[1], planes.shape[2])

    def read_tile(self, rect: Rect) -> NetworkInput:
        rows = np.arange(rect.top, rect.bottom).clip(0, self.shape[0] - 1)
        columns = np.arange(rect.left, rect.right).clip(0, self.shape[1] - 1)
        planes = self._planes[:, self._space.upload(rows[:, None]), self._space.upload(columns)]
        return NetworkInput(InputKind.PACKED, planes[None])

    read_patch = read_tile


def concatenate_inputs(tiles: list[NetworkInput]) -> NetworkInput:
    """Join tiles of one size into a batch."""
    xp, arrays = get_namespace(tiles[0].samples), [tile.get_arrays() for tile in tiles]
    batch = {name: xp.concatenate([tile[name] for tile in arrays]) for name in arrays[0]}
    return NetworkInput(tiles[0].kind, **batch)
