"""Settings from a TOML file or from the record of a rendered image, and from their text forms."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from nightrender.errors import InputError, UsageError
from nightrender.settings import FilePath, Settings

#: The settings that an image passes on. The others describe its framing, or belong to its own sources.
_IMAGE_KEYS = (
    "look",
    "exposure",
    "wb",
    "denoise",
    "shadows",
    "contrast",
    "saturation",
    "sharpen",
    "blacks",
    "highlights",
    "tint",
    "lens",
)
_PATH_KEYS = ("dark_frame", "flat_frame", "reference")
_CHOICE_KEYS = ("look", "wb", "lens", "align")
_MAX_TOML_BYTES = 1 << 20


def load_preset(path: FilePath) -> Settings:
    """Read settings from a TOML file, or from an image or video that nightrender rendered.

    A TOML file may set any field of Settings, and its paths are relative to its directory. An image gives
    its tone, color, denoising, sharpening and lens settings, but not its size, crop, levels or calibration.

    Raises:
        InputError: If the file cannot be read.
        UsageError: If it is not a preset, or has an unknown key or an invalid value.
    """
    from nightrender.encoding.formats import infer_format

    try:
        with Path(path).open("rb") as file:
            content = file.read(_MAX_TOML_BYTES + 1)
    except OSError as error:
        raise InputError(path, f"cannot be read: {error.strerror or error}") from error
    try:
        values = _read_image_values(path) if infer_format(path) else _parse_toml(content, Path(path).parent)
        return update_settings(Settings(), values)
    except UsageError as error:
        raise UsageError(f"{os.fspath(path)}: {error}") from None


def update_settings(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Return `settings` with `values` by field name, which may be text such as "Night", "3200K" or "0,0,8,8".

    Raises:
        UsageError: If a value is invalid.
    """
    return replace(settings, **{key: _parse_value(key, value) for key, value in values.items()})


def _parse_value(key: str, value: Any) -> Any:
    """Text that does not parse is returned as it is, for Settings to refuse."""
    if not isinstance(value, str):
        return value
    with suppress(ValueError):
        if key == "wb":
            return float(value.lower().removesuffix("k"))
        if key == "crop":
            return tuple(map(int, value.split(",")))
    return value.lower() if key in _CHOICE_KEYS else value


def _read_image_values(path: FilePath) -> dict[str, Any]:
    from nightrender.metadata.provenance import RECORD_VERSION, migrate_render_parameters, read_provenance

    record = read_provenance(path)
    if record is None or not record.render_parameters:
        raise UsageError("holds no settings; a preset is a TOML file or an image that nightrender rendered")
    if record.version != RECORD_VERSION:
        raise UsageError(
            f"has a record of version {record.version}, not {RECORD_VERSION}; upgrade nightrender"
        )
    parameters = migrate_render_parameters(record.render_parameters)
    return {key: parameters[key] for key in _IMAGE_KEYS if key in parameters}


def _parse_toml(content: bytes, directory: Path) -> dict[str, Any]:
    if len(content) > _MAX_TOML_BYTES:
        raise UsageError(f"is over {_MAX_TOML_BYTES} bytes, so it is not a TOML preset")
    if not content.strip():
        raise UsageError("is empty")
    try:
        table = tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError("is not UTF-8 text; save a TOML preset as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise UsageError(f"is not valid TOML: {error}") from None
    known_keys = [field.name for field in fields(Settings)]
    values = {}
    for written_key, value in table.items():
        key = written_key.lower().replace("-", "_")
        if key not in known_keys:
            similar_keys = difflib.get_close_matches(key, known_keys, n=1, cutoff=0.75)
            hint = f"did you mean {similar_keys[0]}?" if similar_keys else f"use {', '.join(known_keys)}"
            raise UsageError(f"unknown key {written_key!r}; {hint}")
        if key in values:
            raise UsageError(f"the key {key} is set twice")
        values[key] = _resolve_paths(value, directory) if key in _PATH_KEYS else value
    return values


def _resolve_paths(value: Any, directory: Path) -> Any:
    if isinstance(value, list):
        return [_resolve_paths(item, directory) for item in value]
    if isinstance(value, str) and value and "\0" not in value:
        return directory / os.path.expanduser(os.fsdecode(value.encode()))  # noqa: PTH111  (never raises)
    raise UsageError(f"{value!r} is not a file name")
