"""The outcome of each input, and the JSON form of a batch's outcomes. The JSON keys never change."""

import json
from dataclasses import dataclass
from typing import Any, Literal, get_args

from nightrender.filesystem import restore_utf8

REPORT_VERSION = 1
#: The start of a report, by which a rerun recognizes that it may replace the file.
REPORT_SIGNATURE = '{\n "nightrender_report"'

Status = Literal["rendered", "skipped", "failed"]


@dataclass(frozen=True)
class Outcome:
    """The result for one input, or for the inputs of one merge."""

    #: For a merge, the first of `sources`.
    source: str
    #: The path that the output has or would have; None for an input that gave no job.
    output: str | None
    status: Status
    #: For "failed": one line that names the file and the cause.
    error: str | None = None
    #: Metadata that was missing, corrected or not applied, and what a merge did.
    notes: tuple[str, ...] = ()
    location_left_out: bool = False
    seconds: float = 0.0
    #: The stem of the output's two previews in the gallery.
    preview: str | None = None
    #: For "skipped": why.
    reason: str | None = None
    #: All the inputs that this outcome is about. It defaults to `source` alone.
    sources: tuple[str, ...] = ()
    #: The sources that a merge left out. `notes` gives the causes.
    left_out: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "sources", self.sources or (self.source,))

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "output": self.output,
            "status": self.status,
            "error": self.error,
            "notes": self.notes,
            "location_left_out": self.location_left_out,
            "seconds": self.seconds,
            "preview": self.preview,
            "reason": self.reason,
            "sources": self.sources,
            "left_out": self.left_out,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Outcome:
        """Keys that earlier releases did not write take their defaults."""
        return cls(
            source=stored["source"],
            output=stored["output"],
            status=stored["status"],
            error=stored["error"],
            notes=tuple(stored["notes"]),
            location_left_out=stored["location_left_out"],
            seconds=stored["seconds"],
            preview=stored["preview"],
            reason=stored.get("reason"),
            sources=tuple(stored.get("sources", ())),
            left_out=tuple(stored.get("left_out", ())),
        )


@dataclass(frozen=True)
class Report:
    #: The jobs' outcomes in order, then those of the inputs that gave no job. An interruption omits the jobs
    #: that it left unfinished.
    files: tuple[Outcome, ...]
    #: The number of outcomes that the complete batch has.
    total: int
    device: str | None
    seconds: float
    #: The path of the gallery's page, if one was written.
    gallery: str | None = None

    @property
    def counts(self) -> dict[Status, int]:
        return {status: sum(file.status == status for file in self.files) for status in get_args(Status)}

    def to_dict(self) -> dict[str, Any]:
        return {
            "nightrender_report": REPORT_VERSION,
            "counts": self.counts,
            "files": [outcome.to_dict() for outcome in self.files],
            "total": self.total,
            "device": self.device,
            "seconds": self.seconds,
            "gallery": self.gallery,
        }

    def to_json(self) -> str:
        """Return ASCII text in which file names are the same in every locale."""
        text = restore_utf8(json.dumps(self.to_dict(), ensure_ascii=False))
        return json.dumps(json.loads(text), indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> Report:
        stored = json.loads(text)
        files = tuple(map(Outcome.from_dict, stored["files"]))
        return cls(files, stored["total"], stored["device"], stored["seconds"], stored["gallery"])
