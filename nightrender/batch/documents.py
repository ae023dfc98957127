"""The report and the gallery's page: files that a rerun replaces without --overwrite."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from nightrender.batch.output_paths import get_path_key
from nightrender.encoding.destination import WriteGuard
from nightrender.errors import OutputError, UsageError
from nightrender.filesystem import EXISTS, atomic_write, check_writable, translate_output_errors


@dataclass(frozen=True)
class Document:
    path: Path
    #: The text that every version of this document starts with.
    signature: str
    guard: WriteGuard
    overwrite: bool

    def check_destination(self) -> None:
        """Raise OutputError unless the path is writable and is free or holds an earlier version."""
        self.guard.check_replaceable(self.path)
        check_writable(self.path)
        with translate_output_errors(self.path):
            if self.path.exists() and not self.overwrite:
                with self.path.open("rb") as file:
                    if file.read(len(self.signature)) not in (self.signature.encode(), b""):
                        raise OutputError(self.path, EXISTS)

    def write_content(self, content: bytes) -> None:
        self.guard.check_replaceable(self.path)
        with atomic_write(self.path, overwrite=True) as file:
            file.write(content)


def check_report_collision(report_path: Path, output_paths: Iterable[Path]) -> None:
    """Raise UsageError if the report would be at one of `output_paths`, or above or below one."""
    report_key = Path(get_path_key(report_path.parent.resolve() / report_path.name))
    names_by_directory: dict[Path, list[str]] = {}
    for path in output_paths:
        names_by_directory.setdefault(path.parent, []).append(path.name)
    for directory, names in names_by_directory.items():
        resolved_directory = directory.resolve()
        for name in names:
            output_key = Path(get_path_key(resolved_directory / name))
            if output_key.is_relative_to(report_key) or report_key.is_relative_to(output_key):
                raise UsageError(f"--report {report_path} collides with the output {directory / name}")
