"""The text table that `bench` prints."""

from collections.abc import Callable, Sequence

from nightrender.evaluation.published import TABLE_1
from nightrender.evaluation.scoring import EvaluationResult

#: For PSNR, SSIM, ΔE and LPIPS.
_DECIMAL_PLACES = (2, 3, 2, 3)
_COLUMN_WIDTH = 8

type _Row = tuple[str, Sequence[float | None]]


def format_table(result: EvaluationResult, *, is_lpips_requested: bool, escape: Callable[[str], str]) -> str:
    """Return the scores, the paper's Table 1 for NTIRE data, and the notes.

    Args:
        escape: Applied to text that may contain file names.
    """
    mean_label = f"mean of {len(result.scores_by_name)}{', synthetic' if result.is_synthetic else ''}"
    lpips_heading = f"LPIPS ({result.lpips_backbone or 'unavailable'})" if is_lpips_requested else "LPIPS"
    sections: list[tuple[str, list[_Row]]] = [
        (lpips_heading, [*result.scores_by_name.items(), (mean_label, result.mean)])
    ]
    if result.is_ntire:
        rows: list[_Row] = [(f"{name} (quoted)", scores) for name, scores in TABLE_1.items()]
        rows.append((f"> {result.target_name} (measured, {mean_label})", result.mean))
        sections.append(
            (" LPIPS", sorted(rows, key=lambda row: row[1][0] or 0))
        )  # the paper names no backbone
    label_width = max(len(escape(label)) for _, rows in sections for label, _ in rows)
    lines = []
    for heading, rows in sections:
        lines.append(" " * label_width + _join_cells(["PSNR", "SSIM", "ΔE"]) + f"  {heading}")
        lines += [escape(label).ljust(label_width) + _format_scores(scores) for label, scores in rows]
        lines.append("")
    return "\n".join([*lines, *map(escape, result.notes)]).rstrip()


def _format_scores(scores: Sequence[float | None]) -> str:
    columns = zip(scores, _DECIMAL_PLACES, strict=True)
    return _join_cells(["-" if score is None else f"{score:.{places}f}" for score, places in columns])


def _join_cells(cells: Sequence[str]) -> str:
    return "".join(cell.rjust(_COLUMN_WIDTH) for cell in cells)
