"""Showing a batch as it runs: each failure at once, and a progress bar on a terminal."""

import sys
from contextlib import nullcontext
from typing import Any

from nightrender.batch.progress import Progress
from nightrender.cli.terminal import print_stderr

_BAR_FORMAT = "{desc} {percentage:3.0f}% |{bar}| {unit}, {remaining} left"


class ProgressDisplay:
    def __init__(self, *, show_bar: bool) -> None:
        self._show_bar = show_bar and sys.stderr.isatty()
        self._bar: Any = None

    def update(self, progress: Progress) -> None:
        for outcome in progress.finished:
            if outcome.error:
                with self._bar.external_write_mode(sys.stderr) if self._bar is not None else nullcontext():
                    print_stderr(f"error: {outcome.error}")
        if self._show_bar and progress.total:
            self._draw_bar(progress)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _draw_bar(self, progress: Progress) -> None:
        from tqdm import tqdm

        title = f"Rendering on {progress.device}" if progress.stage == "rendering" else progress.stage.title()
        count = f"{int(progress.done)}/{progress.total} files"
        if progress.total_frames:
            frame_count = f"{progress.merged_frames}/{progress.total_frames} frames"
            count = f"{int(progress.done)}/{progress.total} images, {frame_count}"
        if self._bar is None or self._bar.desc != title:
            self.close()
            self._bar = tqdm(
                desc=title,
                total=progress.total,
                unit=count,
                bar_format=_BAR_FORMAT,
                smoothing=0,
                miniters=0,
                leave=False,
                dynamic_ncols=True,
            )
        # The time left is estimated from the rendered jobs alone, since a rerun skips hundreds in moments.
        self._bar.initial += sum(item.status != "rendered" for item in progress.finished if item.output)
        self._bar.unit = count
        self._bar.update(progress.done - self._bar.n)
