"""The closing lines of `render`."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from nightrender.batch.report import Outcome, Report
from nightrender.cli.terminal import escape_control_characters, print_stderr
from nightrender.distributed import DistributedContext

_MAX_DURATION_IN_SECONDS = 120


def print_summary(report: Report, context: DistributedContext, *, as_json: bool) -> None:
    """Print notes and skipped inputs to standard error, and the summary or the JSON to standard output."""
    for line in _format_notes(report):
        print_stderr(line)
    if as_json:
        print(report.to_json(), end="")
    elif context.is_isolated:
        for line in _format_summary(report):
            print(escape_control_characters(f"Rank {context.rank} of {context.world_size}: {line}"))
    elif not report.total == report.counts["failed"] == 1:  # a single error has been printed already
        for line in _format_summary(report):
            print(escape_control_characters(line))


def _format_notes(report: Report) -> Iterator[str]:
    """Yield one line for each distinct note, and for each reason to skip an input that has no output."""
    sources_by_message = defaultdict(list)
    for outcome in report.files:
        for note in outcome.notes:
            sources_by_message["note", note].append(outcome.source)
        if outcome.reason and outcome.output is None:
            sources_by_message["skipped", outcome.reason].append(outcome.source)
    for (label, message), (first, *others) in sources_by_message.items():
        sources = f"{first} and {len(others)} more" if others else first
        yield f"{label}: {sources}: {message}"


def _format_summary(report: Report) -> Iterator[str]:
    is_single = (
        report.total == len(report.files) == 1 and report.files[0].output and not report.files[0].error
    )
    yield _format_single_outcome(report, report.files[0]) if is_single else _format_counts(report)
    if count := sum(outcome.location_left_out for outcome in report.files):
        images = "1 image" if count == 1 else f"{count} images"
        yield f"The location was left out of {images}; --keep-gps keeps it."
    if report.gallery:
        yield f"Gallery: {report.gallery}"
    if len(report.files) < report.total:
        yield f"Stopped with {report.total - len(report.files)} to go; run it again to resume."


def _format_single_outcome(report: Report, outcome: Outcome) -> str:
    if outcome.status == "skipped":
        return f"1 skipped: {outcome.output} is up to date; --overwrite renders it again."
    frame_count = len(outcome.sources) - len(outcome.left_out)
    origin = f" from {frame_count} frames" if frame_count > 1 else ""
    return f"1 rendered{origin} in {_format_duration(report.seconds)} on {report.device}: {outcome.output}"


def _format_counts(report: Report) -> str:
    line = ", ".join(f"{count} {status}" for status, count in report.counts.items())
    line += f" in {_format_duration(report.seconds)}" + (f" on {report.device}" if report.device else "")
    outputs = [Path(outcome.output) for outcome in report.files if outcome.output and not outcome.error]
    if not outputs:
        return line
    if len(outputs) == 1:
        return f"{line}: {outputs[0]}"
    first, *others = sorted({path.parent for path in outputs})
    is_common_root = all(directory.is_relative_to(first) for directory in others)
    return f"{line}: {first}" + ("" if is_common_root else " and other directories")


def _format_duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < _MAX_DURATION_IN_SECONDS else f"{seconds / 60:.0f} min"
