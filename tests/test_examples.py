import re
import runpy
import subprocess
import sys

import cv2
import pytest

import nightrender
from tests.conftest import ROOT

#: Each script's input arguments, and the images that it writes.
RENDER_EXAMPLES = {
    "render_array.py": ([], ["ramp.png"]),
    "render_file.py": (["examples/night.dng"], ["to-print.png", "to-share.jpg"]),
    "render_directory.py": (["examples"], ["night.jpg"]),
}


def test_every_example_has_a_test():
    assert {path.name for path in (ROOT / "examples").glob("*.py")} == {*RENDER_EXAMPLES, "torch_api.py"}


@pytest.mark.parametrize("script", RENDER_EXAMPLES)
def test_render_example_writes_images(script, tmp_path):
    inputs, image_names = RENDER_EXAMPLES[script]
    command = [sys.executable, f"examples/{script}", *inputs, tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    for name in image_names:
        assert cv2.imread(tmp_path / name).std() > 10


def test_torch_example_denoises_and_lowers_loss(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["torch_api.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples/torch_api.py"))
    output = capsys.readouterr().out
    losses = [float(value) for value in re.findall(r"loss (\S+)", output)]
    assert float(re.search(r"PSNR (\S+)", output)[1]) > 27
    assert losses[-1] < losses[0]
    assert cv2.imread(tmp_path / "denoised.png").std() > 10


def test_code_in_research_guide_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/research.md").read_text("utf-8"), re.DOTALL)
    namespace = {}
    exec("\n".join(blocks), namespace)
    assert namespace["prediction"].rgb.shape == (1, 3, 64, 96)
    assert (namespace["restored"] - namespace["srgb"]).abs().max() < 1e-3
    assert namespace["image"].dtype == "float32"


def test_every_public_name_exists_and_is_documented():
    manual = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    for name in nightrender.__all__:
        assert getattr(nightrender, name)
        assert f"`{name}" in manual
