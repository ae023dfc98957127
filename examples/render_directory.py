"""Render a directory, with a gallery: python examples/render_directory.py examples out"""

import sys

from nightrender import Batch, Renderer, Settings

batch = Batch(sys.argv[1], sys.argv[2], Settings(size=1024), gallery=True)
report = batch.run(Renderer())
for outcome in report.files:
    print(outcome.status, outcome.error or outcome.output)
print("Open", report.gallery)
sys.exit(1 if report.counts["failed"] else 0)
