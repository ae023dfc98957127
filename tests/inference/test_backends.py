"""Every backend is compared with plain float32 torch."""

import os
import subprocess
import sys
import threading
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nightrender import DeviceError, Renderer, Settings
from nightrender.frame import RadialWarp, Rect
from nightrender.inference import factory, torch_backend
from nightrender.inference.tiling import TiledInference
from nightrender.inference.torch_backend import TorchBackend, TorchSpace
from nightrender.models import PHVIISPNet
from nightrender.models.export import embed_graphs
from nightrender.models.loading import save_weights
from testkit.dng import X_TRANS
from testkit.networks import TINY_CONFIG
from testkit.simulate import STRONG_NOISE, compute_psnr, save_frame, simulate_frame

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")),
]
load_renderer = cache(Renderer)
requires_onnx_runtime = pytest.mark.skipif(not factory.has_onnx_runtime(), reason="needs ONNX Runtime")


def make_torch_renderer(model="fast", tile=None):
    renderer = Renderer(model, "cpu", tile)
    renderer.pipeline.backend = TorchBackend(renderer.pipeline.weights, "cpu")
    return renderer


def compare_renderers(renderers, frame, settings):
    return compute_psnr(*(renderer.render(frame, settings, depth=32) * 255 for renderer in renderers))


def run_script(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | environment
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def frame(photo):
    return simulate_frame(photo[200:311, 250:400], STRONG_NOISE, stops=1)


@pytest.fixture(scope="module")
def raw_path(frame, tmp_path_factory):
    return save_frame(frame, tmp_path_factory.mktemp("raw") / "frame.dng")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", ["fast", "paper"])
@pytest.mark.parametrize("pattern", ["GRBG", X_TRANS, None], ids=["bayer", "x-trans", "linear"])
def test_device_matches_float32_torch(photo, device, model, pattern):
    frame = simulate_frame(photo[200:263, 250:340], STRONG_NOISE, stops=1, pattern=pattern)
    renderers = load_renderer(model, device), make_torch_renderer(model)
    for settings in (Settings(), Settings(look="neutral", denoise=0.5, shadows=0.5, contrast=0.5)):
        assert compare_renderers(renderers, frame, settings) > (75 if device == "cpu" else 52)


@pytest.mark.parametrize("device", DEVICES)
def test_geometry_and_maps_match_float32_torch(frame, device):
    rng = np.random.default_rng(0)
    frame = replace(
        frame,
        warp=RadialWarp(np.array([[1, 0.97, 0.92], [1, 0.97, 0.93], [1, 0.98, 0.93]])),
        crop=Rect(3, 5, 100, 140),
        orientation=6,
        shading=rng.uniform(1, 2, (3, 4, 3)),
        variance_map=rng.uniform(0.3, 1, (56, 75)).astype(np.float16),
    )
    renderers = load_renderer("fast", device), make_torch_renderer()
    assert compare_renderers(renderers, frame, Settings(size=77)) > 50
    assert compute_psnr(*(renderer.render_linear(frame).camera_rgb / 257 for renderer in renderers)) > 50
    assert compute_psnr(*(renderer.render_hdr(frame).gain_map for renderer in renderers)) > 45


@requires_onnx_runtime
def test_fixed_size_sessions_follow_changing_frame_sizes(photo, renderer, monkeypatch):
    frames = [simulate_frame(photo[200:264, 280:right], STRONG_NOISE) for right in (344, 400, 344)]
    expected_images = [renderer.render(frame, depth=32) * 255 for frame in frames]
    monkeypatch.setattr("nightrender.inference.onnx_backend._FIXED_SIZE_SAMPLE_COUNT", 5000)
    for frame, expected in zip(frames, expected_images, strict=True):
        assert compute_psnr(renderer.render(frame, depth=32) * 255, expected) > 75


@requires_onnx_runtime
@pytest.mark.parametrize(
    ("megapixels", "thread_count", "expected"), [(1, 2, 512), (24, 2, 915), (100, 2, 1024), (100, 16, 512)]
)
def test_cpu_tiles_grow_with_the_frame_and_shrink_with_more_threads(
    renderer, monkeypatch, megapixels, thread_count, expected
):
    monkeypatch.setattr(renderer.pipeline.backend, "thread_count", thread_count)
    assert renderer.pipeline.backend.choose_tile_size(megapixels * 10**6) == expected


def test_torch_render_uploads_once_downloads_once_and_never_waits_between(frame, monkeypatch):
    renderer, events = make_torch_renderer(tile=64), []
    upload, download = TorchSpace.upload, TorchSpace.download

    def record_upload(space, array):
        if array.size >= frame.samples.size // 2:
            events.append(f"upload {array.dtype}")
        return upload(space, array)

    def record_download(space, array):
        events.append("download")
        return download(space, array)

    class RecordHostReads(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            if function.overloadpacket in (torch.ops.aten._local_scalar_dense, torch.ops.aten.nonzero):
                events.append("read")
            return function(*args, **(kwargs or {}))

    renderer.render(frame)  # loads the band's weights
    monkeypatch.setattr(TorchSpace, "upload", record_upload)
    monkeypatch.setattr(TorchSpace, "download", record_download)
    with RecordHostReads():
        renderer.render(frame)
    assert events == ["upload uint16", "download", "read"]


def test_torch_render_mixes_no_host_arrays_with_device_tensors(frame, monkeypatch):
    """On a CPU, torch accepts NumPy operands. The meta device refuses them, as a GPU does."""
    monkeypatch.setattr(torch_backend, "resolve_torch_device", lambda name: torch.device("meta"))
    monkeypatch.setattr(TorchSpace, "download", lambda space, array: np.zeros(array.shape))
    monkeypatch.setattr(TiledInference, "check_finite", lambda inference: None)
    warp = RadialWarp(np.array([[1, 0.92], [1, 0.93], [1, 0.94]]))
    frame = replace(
        frame, warp=warp, shading=np.full((2, 2, 3), 1.5), variance_map=np.ones((56, 75), np.float16)
    )
    renderer = make_torch_renderer()
    renderer.pipeline.backend._dtype = torch.float32  # the meta device has no autocast
    assert renderer.render_hdr(frame, Settings(denoise=0.5, size=75)).gain_map.shape == (56, 75)
    assert renderer.render(frame, Settings("neutral", sharpen=1, contrast=0.5, shadows=0.5)).shape[2] == 3


@requires_onnx_runtime
def test_any_architecture_renders_from_its_own_graphs_without_torch(raw_path, tmp_path):
    torch.manual_seed(0)
    path, config = tmp_path / "model.safetensors", replace(TINY_CONFIG, heads=(0, 0, 0), refiner=True)
    network = PHVIISPNet(config)
    torch.nn.init.normal_(network.refiner.offset.weight, std=0.3)
    save_weights(network, path)
    embed_graphs(path)
    script = """
import os, sys
sys.modules["torch"] = None
import numpy, nightrender
nightrender.Renderer().render_file(sys.argv[1], sys.argv[3] + ".jpg")
numpy.save(sys.argv[3], nightrender.Renderer(sys.argv[2]).render(sys.argv[1]))
print(os.environ["ORT_DISABLE_TELEMETRY"])
"""
    assert run_script(script, raw_path, path, tmp_path / "image").split() == ["1"]
    assert compute_psnr(np.load(tmp_path / "image.npy"), make_torch_renderer(path).render(raw_path)) > 60


def test_cpu_uses_torch_with_a_note_without_onnx_runtime(frame, renderer, monkeypatch):
    monkeypatch.setattr(factory, "find_spec", lambda name: None)
    fallback = Renderer(device="cpu")
    assert isinstance(fallback.pipeline.backend, TorchBackend)
    assert ["slower" in note for note in fallback.pipeline.notes] == [True]
    assert compare_renderers((fallback, renderer), frame, Settings()) > 75


def test_auto_falls_back_to_cpu_when_gpu_has_no_kernels(monkeypatch):
    create_ones = torch.ones

    def fail_on_cuda(*size, device=None):
        if str(device).startswith("cuda"):
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
        return create_ones(*size, device=device)

    monkeypatch.setattr(factory, "_may_have_cuda", lambda: True)
    monkeypatch.setattr(torch, "ones", fail_on_cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert Renderer().device == "cpu"
    with pytest.raises(DeviceError, match="no kernel image"):
        Renderer(device="cuda")


def test_mps_is_used_from_one_thread(frame, monkeypatch):
    thread_ids, upload = set(), TorchSpace.upload

    def record_thread(space, array):
        thread_ids.add(threading.get_ident())
        return upload(space, array)

    monkeypatch.setattr(torch_backend, "resolve_torch_device", lambda name: torch.device("cpu"))
    monkeypatch.setattr(TorchSpace, "upload", record_thread)
    renderer = Renderer(device="mps")
    callers = [threading.Thread(target=renderer.render, args=(frame,)) for _ in range(2)]
    for caller in callers:
        caller.start()
    renderer.render(frame)
    for caller in callers:
        caller.join()
    assert len(thread_ids) == 1


@pytest.mark.parametrize("device", ["cuda:99", "abacus"])
def test_missing_device_is_named(device):
    with pytest.raises(DeviceError, match=device):
        Renderer(device=device)


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address space limit")
@pytest.mark.parametrize("runtime", [pytest.param("onnxruntime", marks=requires_onnx_runtime), "torch"])
def test_out_of_memory_retries_with_smaller_tiles(runtime):
    script = """
import resource, sys
if sys.argv[1] == "torch":
    sys.modules["onnxruntime"] = None
import numpy, psutil, nightrender
from nightrender.rendering import pipeline

def make_frame(size):
    samples = numpy.full((size, size), 2000, numpy.uint16)
    return nightrender.frame_from_mosaic(samples, black=0, white=16383)

renderer, frame, tile_sizes = nightrender.Renderer(device="cpu", tile=2048), make_frame(1280), []
renderer.render(make_frame(64))
execute_plan = pipeline.execute_plan
pipeline.execute_plan = lambda *arguments: tile_sizes.append(arguments[2]) or execute_plan(*arguments)
limit = psutil.Process().memory_info().vms + (170 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
image = renderer.render(frame)
renderer.render(make_frame(64))
print(int(image[::16, ::16].std() < 20), *tile_sizes)
"""
    output = run_script(script, runtime, MALLOC_ARENA_MAX="1")
    is_uniform, *tile_sizes, next_tile_size = map(int, output.split())
    assert is_uniform and tile_sizes[0] == 2048 > tile_sizes[-1]
    assert next_tile_size == 2048  # a later frame does not inherit the reduced size


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@requires_onnx_runtime
def test_forked_child_renders_or_raises(raw_path):
    script = """
import os, signal, sys, threading, warnings, nightrender
warnings.simplefilter("ignore")
renderer, started, forked = nightrender.Renderer(device="cpu"), threading.Event(), threading.Event()

def render_in_child():
    if os.fork() == 0:
        signal.alarm(100)
        try:
            print(renderer.render(sys.argv[1]).ndim, flush=True)
        except nightrender.DeviceError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()

pause = lambda fraction: started.set() or forked.wait()
thread = threading.Thread(target=lambda: renderer.render(sys.argv[1], progress=pause))
thread.start()
started.wait()
render_in_child()
forked.set()
thread.join()
render_in_child()
"""
    during, after = run_script(script, raw_path).splitlines()
    assert "forked while another thread was rendering" in during
    assert after == "3"


@requires_onnx_runtime
def test_webgpu_matches_cpu(renderer, raw_path, tmp_path):
    """Runs on any adapter. .ci/run installs Mesa's software Vulkan driver and sets the variables it needs."""
    pytest.importorskip("onnxruntime_ep_webgpu")
    script = """
import sys, numpy, nightrender
try:
    renderer = nightrender.Renderer(device="webgpu")
except nightrender.DeviceError as error:
    print(error)
else:
    numpy.save(sys.argv[2], renderer.render(sys.argv[1], nightrender.Settings(crop=(0, 0, 32, 32))))
"""
    if "found no GPU" in run_script(script, raw_path, tmp_path / "image"):
        pytest.skip("needs a WebGPU adapter")
    expected = renderer.render(raw_path, Settings(crop=(0, 0, 32, 32)))
    assert np.abs(np.load(tmp_path / "image.npy") - expected.astype(int)).max() <= 1
