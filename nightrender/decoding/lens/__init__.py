"""Lens corrections, from a DNG's opcodes, the maker's metadata or the Lensfun database."""

from nightrender.decoding.lens.sources import DNG_SOURCE, resolve_lens_correction

__all__ = ["DNG_SOURCE", "resolve_lens_correction"]
