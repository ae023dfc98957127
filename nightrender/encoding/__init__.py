"""Writing images and videos, with their color profile, EXIF and provenance record."""

from nightrender.encoding.output import Output
from nightrender.encoding.save import save_picture

__all__ = ["Output", "save_picture"]
