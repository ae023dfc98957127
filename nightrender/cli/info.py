"""`nightrender info`: what was read from a file, and what the night look decides about it."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from nightrender.cli.terminal import escape_control_characters, print_stderr
from nightrender.errors import InputError
from nightrender.settings import Settings

_JSON_VERSION = 1
_ORIENTATION_NAMES = {
    2: "mirrored left to right",
    3: "turned 180°",
    4: "mirrored top to bottom",
    5: "mirrored and turned 90° counterclockwise",
    6: "turned 90° clockwise",
    7: "mirrored and turned 90° clockwise",
    8: "turned 90° counterclockwise",
}
_NOISE_SOURCES = {"file": "from the file's NoiseProfile", "estimated": "estimated from the image"}


def info(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="RAW files.", readable=False)],
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list, one object a file.")] = False,
    black: Annotated[float | None, typer.Option(help="Replace the file's black level.")] = None,
    white: Annotated[float | None, typer.Option(help="Replace the file's white level.")] = None,
) -> None:
    """Show a RAW file's camera, sensor, levels, color, noise and corrections, and what the look chooses."""
    from nightrender.inspection import describe_frame

    settings = Settings(black=black, white=white)
    reports: list[dict[str, Any]] = []
    separator = ""
    for path in files:
        report: dict[str, Any] = {"version": _JSON_VERSION, "file": str(path)}
        try:
            report |= describe_frame(path, settings)
        except InputError as error:
            print_stderr(f"error: {error}")
            report["error"] = error.cause
        else:
            if not as_json:
                print(separator + _format_report(report))
                separator = "\n"
        reports.append(report)
    if as_json:
        print(json.dumps(reports, indent=2))
    if any("error" in report for report in reports):
        raise typer.Exit(1)


def _format_report(report: dict[str, Any]) -> str:
    noise, look, shading_gain = report["noise"], report["look"], report["largest_shading_gain"]
    sensor_size, image_size = "{sensor_width} x {sensor_height}", "{width} x {height}"
    shot, read = (_format_numbers(noise[term], ".2e") for term in ("shot", "read"))
    as_shot = "R {:.3f}, G {:.3f}, B {:.3f}".format(*report["white_balance"])
    rows = [
        ("camera", report["camera"] or "not stated"),
        ("format", report["format"]),
        ("sensor", _join_parts(report["sensor"], report["pattern"], sensor_size.format(**report))),
        ("image", _join_parts(image_size.format(**report), _ORIENTATION_NAMES.get(report["orientation"]))),
        ("levels", f"black {_format_numbers(report['black'], '.7g')}, white {report['white']:.7g}"),
        ("exposure", f"{report['baseline_exposure']:+.2f} stops"),
        (
            "white balance",
            f"{as_shot}, {_format_kelvin(report['as_shot_kelvin']) or 'not stated in the file'}",
        ),
        ("matrix to sRGB", " / ".join(_format_numbers(row, ".3f") for row in report["camera_to_srgb"])),
        ("noise", f"shot {shot}, read {read}, {_NOISE_SOURCES[noise['source']]}"),
        ("lens", report["lens_source"] or "no correction"),
        (
            "opcodes",
            _join_parts(*report["opcodes"], shading_gain and f"shading gains up to {shading_gain:.2f}")
            or "none",
        ),
        (
            "night look",
            _join_parts(
                f"exposure {look['exposure']:+.2f} stops",
                look["kelvin"] and f"{_format_kelvin(look['kelvin'])} ({look['white_balance_source']})",
                f"black offset {_format_numbers(look['black_offset'], '.3g')}",
            ),
        ),
        *(("note", note) for note in report["notes"]),
    ]
    lines = [f"  {name:<15} {escape_control_characters(text)}" for name, text in rows]
    return "\n".join([escape_control_characters(report["file"]), *lines])


def _format_kelvin(kelvin: int | None) -> str | None:
    return None if kelvin is None else f"{kelvin} K"


def _format_numbers(values: list[float], format_spec: str) -> str:
    """Return the values separated by spaces, or one of them if all are equal."""
    return " ".join(format(value, format_spec) for value in (values[:1] if len(set(values)) == 1 else values))


def _join_parts(*parts: str | None) -> str:
    return ", ".join(part for part in parts if part)
