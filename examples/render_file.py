"""Render one RAW file twice with one renderer: python examples/render_file.py examples/night.dng out"""

import sys
from pathlib import Path

import nightrender
from nightrender import Output, Settings

source, output_directory = Path(sys.argv[1]), Path(sys.argv[2])
renderer = nightrender.Renderer()
try:
    renderer.render_file(source, output_directory / "to-share.jpg", Settings(size=1024, shadows=0.3))
    renderer.render_file(
        source,
        output_directory / "to-print.png",
        output=Output(depth=16),
        progress=lambda fraction: print(f"{fraction:.0%}", end="\r"),
    )
except nightrender.NightrenderError as error:
    sys.exit(str(error))
print(f"Rendered on {renderer.device} into {output_directory}")
