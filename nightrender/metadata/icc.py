"""The ICC profiles of the output color spaces."""

import struct
from functools import cache

from nightrender.settings import ColorSpace

_DATE_OFFSET = 24
_FIXED_DATE = struct.pack(">6H", 2000, 1, 1, 0, 0, 0)


@cache
def build_icc_profile(color_space: ColorSpace) -> bytes:
    """Return the profile with a fixed creation date, so that the same image always gives the same file."""
    from imagecodecs import cms_profile

    profile = bytes(cms_profile("displayp3" if color_space == "p3" else "srgb"))
    return profile[:_DATE_OFFSET] + _FIXED_DATE + profile[_DATE_OFFSET + len(_FIXED_DATE) :]
