"""Turning a job's result or exception into its Outcome."""

from pathlib import Path

from nightrender.batch.report import Outcome
from nightrender.batch.worker_pool import wrap_exception
from nightrender.errors import FileError
from nightrender.job import Job, JobResult


def describe_result(job: Job, result: JobResult) -> Outcome:
    sources = tuple(map(str, job.source_paths))
    return Outcome(
        source=sources[0],
        output=str(job.destination),
        status="rendered" if result.is_written else "skipped",
        notes=result.notes,
        location_left_out=result.is_location_removed,
        reason=None if result.is_written else "the output is up to date",
        sources=sources,
        left_out=tuple(sources[index] for index in result.excluded_indices),
    )


def describe_failure(job: Job, error: Exception) -> Outcome:
    """The outcome's error always names a source or the destination of `job`."""
    paths = job.source_paths
    cause = wrap_exception(error, paths[0])
    is_about_job = isinstance(cause, FileError) and Path(cause.path) in (*paths, job.destination)
    message = str(cause) if is_about_job else f"{paths[0]}: {cause}"
    return Outcome(str(paths[0]), str(job.destination), "failed", message, sources=tuple(map(str, paths)))
