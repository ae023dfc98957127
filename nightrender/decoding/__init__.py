"""Decoding of a RAW file, or an array of samples, into a Frame."""

from nightrender.decoding.arrays import frame_from_mosaic
from nightrender.decoding.detection import is_camera_raw, is_raw_name
from nightrender.decoding.ntire import read_ntire_metadata
from nightrender.decoding.reader import read_frame

__all__ = ["frame_from_mosaic", "is_camera_raw", "is_raw_name", "read_frame", "read_ntire_metadata"]
