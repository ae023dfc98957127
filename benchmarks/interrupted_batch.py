"""Render 200 mixed files, 10 of them bad, killing the run twice. Then check the images and the memory.

    python -m benchmarks.interrupted_batch

Linux only. Memory is the resident size of the command and its decoders together.
"""

import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from testkit.dng import QUAD_BAYER, X_TRANS, sample_mosaic, write_dng

VALID_COUNT, INVALID_COUNT = 190, 10
IMAGE_SIZE = (384, 512)
PAGE_BYTES = 4096
SENSORS = ["RGGB", "GBRG", "BGGR", X_TRANS, QUAD_BAYER, "linear", "monochrome"]
NAME_TEMPLATES = ["{}.dng", "DSC {}.DNG", "sub/夜 {}.dng", "sub/deeper/{}.v2.Dng"]


def write_card(card: Path) -> None:
    rng = np.random.default_rng(0)
    (card / "sub" / "deeper").mkdir(parents=True)
    for index in range(VALID_COUNT):
        path, sensor = (
            card / NAME_TEMPLATES[index % len(NAME_TEMPLATES)].format(index),
            SENSORS[index % len(SENSORS)],
        )
        scene = rng.uniform(20, 400, (12, 16, 3)).repeat(32, 0).repeat(32, 1)
        unmosaicked = {"linear": scene, "monochrome": scene[..., 1]}.get(sensor)
        samples = 256 + 2 * rng.poisson(sample_mosaic(scene, sensor) if unmosaicked is None else unmosaicked)
        write_dng(
            path,
            samples.astype(np.uint16),
            pattern=sensor if unmosaicked is None else None,
            black=256,
            white=4095,
        )
        if index % 5 == 0:
            Image.new("RGB", (8, 8)).save(path.with_suffix(".JPG"))
            path.with_suffix(".xmp").touch()
            path.with_name(f"._{path.name}").touch()
    valid_content, jpeg = (card / "0.dng").read_bytes(), io.BytesIO()
    Image.new("RGB", (64, 64)).save(jpeg, "JPEG")
    for index, data in enumerate(
        [b"", valid_content[:100], valid_content[: len(valid_content) // 2], jpeg.getvalue(), rng.bytes(9999)]
    ):
        (card / f"{index * 40}-bad.dng").write_bytes(data)
        (card / "sub" / f"bad {index}.NEF").write_bytes(data)


def measure_resident_megabytes(pid: int) -> float:
    total = 0.0
    with suppress(OSError):
        total = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * PAGE_BYTES / 1e6
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(measure_resident_megabytes(int(child)) for child in children.read_text().split())
    return total


def run_render(directory: Path, kill_count: int | None) -> None:
    """Run until the end, or until there are `kill_count` images, and print the memory by quarter."""
    command = [
        sys.executable,
        "-m",
        "nightrender",
        "render",
        "card",
        "-r",
        "-o",
        "out",
        "--report=report.json",
    ]
    memory = {}
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            image_count = len(list(directory.glob("out/**/*.jpg")))
            memory[image_count] = max(memory.get(image_count, 0), measure_resident_megabytes(process.pid))
            if kill_count and image_count >= kill_count:
                process.kill()
            time.sleep(0.05)
    quarters = [round(statistics.median(part)) for part in np.array_split(list(memory.values()), 4)]
    print(f"exit {process.returncode} at {max(memory)} images; median MB by quarter: {quarters}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_card(directory / "card")
        for kill_count in (30, 70, None):
            run_render(directory, kill_count)
        files = [path for path in (directory / "out").rglob("*") if path.is_file()]
        complete_count = sum(np.asarray(Image.open(path)).shape == (*IMAGE_SIZE, 3) for path in files)
        counts = json.loads((directory / "report.json").read_text())["counts"]
    print(f"{len(files)} output files, {complete_count} of them complete images; last run: {counts}")
    sys.exit(0 if len(files) == complete_count == VALID_COUNT and counts["failed"] == INVALID_COUNT else 1)


if __name__ == "__main__":
    main()
