"""Verifying an existing output. Writes are atomic, but a later copy or a failing disk can damage a file."""

from pathlib import Path

from nightrender.encoding.checksum import compute_checksum, read_stored_checksum
from nightrender.encoding.container import ContainerError
from nightrender.encoding.formats import get_format_for_path


def is_complete(path: Path) -> bool:
    """Return whether the file's structure is valid and its image data matches the stored checksum.

    A file without a checksum is still checked for truncation and for a blank tail.

    Raises:
        OSError: If the file cannot be read.
        UsageError: If the suffix names no output format.
    """
    output_format = get_format_for_path(path)
    with path.open("rb") as file:
        try:
            ranges = output_format.locate_image_data(file)
            checksum = compute_checksum(file, ranges)  # this also detects data beyond the end of the file
        except ContainerError:
            return False
    return bool(ranges) and read_stored_checksum(path) in (None, checksum)
