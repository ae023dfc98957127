"""Runs the network on ONNX Runtime, on a CPU or through its WebGPU plug-in."""

import math
import os
import threading
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal

import numpy as np

from nightrender.arrays import HOST, Array
from nightrender.errors import DeviceError, WeightsError
from nightrender.inference.backend import get_cpu_thread_count
from nightrender.weights.graphs import GraphId, NetworkInput, get_attention_input_name
from nightrender.weights.serialization import Graph, Weights

# ONNX Runtime reports its use over the network unless this is set when it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

ort.disable_telemetry_events()

_MAX_TILE_SIZE, _MIN_TILE_SIZE = 1024, 512
#: The thread count and the branch width up to which tiles may have the maximum size.
_FULL_TILE_THREAD_COUNT, _FULL_TILE_WIDTH = 2, 16
#: The cube of the fastest tile size, divided by the pixels that each thread renders.
_TILE_COST_RATIO = 64
#: Inputs with this many samples get a session with fixed input sizes, which fuses more operations, and with
#: a memory arena. That repays creating a new session whenever the sizes change.
_FIXED_SIZE_SAMPLE_COUNT = 200_000
_FATAL_SEVERITY = 4
_RUNTIME_ERRORS = (
    ort_errors.Fail,
    ort_errors.RuntimeException,
    ort_errors.InvalidArgument,
    ort_errors.InvalidGraph,
    ort_errors.InvalidProtobuf,
    ort_errors.NotImplemented,
    ort_errors.EPFail,
)
_OUT_OF_MEMORY_MESSAGES = ("failed to allocate", "bad_alloc", "bad allocation", "out of memory")


class OnnxBackend:
    """On a CPU, each tile runs on one thread: that scales better than sharing every layer between cores."""

    space = HOST
    block_shape = (128, 512)

    def __init__(self, weights: Weights, device: str = "cpu") -> None:
        self.device, self.thread_count = device, get_cpu_thread_count()
        self._weights = weights
        self._sessions: dict[object, tuple[object, Any]] = {}
        self._locks = {"attention": threading.Lock(), "infer": threading.Lock()}
        self._gpu = _find_webgpu_device() if device == "webgpu" else None
        #: The WebGPU provider runs one graph at a time; the threads still share the post-processing.
        self._run_semaphore = threading.Semaphore(1 if self._gpu else self.thread_count)
        if not weights.graphs:
            _validate_with_torch(weights)

    def choose_tile_size(self, pixel_count: int) -> int:
        """Balance two costs: halos, as `pixel_count` / size, and each thread's page faults, as size².

        With more threads or channels the maximum shrinks, to save memory.
        """
        fastest_size = math.cbrt(_TILE_COST_RATIO * pixel_count / self.thread_count)
        memory_factor = max(self.thread_count / _FULL_TILE_THREAD_COUNT, 1)
        memory_factor *= max(self._weights.config.widths[0] / _FULL_TILE_WIDTH, 1)
        return max(int(min(fastest_size, _MAX_TILE_SIZE / math.sqrt(memory_factor))), _MIN_TILE_SIZE)

    def execute[Result](self, render: Callable[[], Result]) -> Result:
        try:
            return render()
        except (*_RUNTIME_ERRORS, MemoryError) as error:
            if not _is_out_of_memory(error):
                raise DeviceError(
                    f"ONNX Runtime failed on {self.device}: {_get_first_line(error)}"
                ) from error
        # Outside the handler, so that the traceback no longer holds the sessions and their memory.
        self._sessions = {}
        raise MemoryError

    def compute_attention(self, patches: NetworkInput, band: str | None) -> Sequence[Array]:
        if not any(self._weights.config.heads):
            return []
        return self._run_session(self._get_session("attention", patches, band), patches.get_arrays())

    def infer_tile(
        self, tile: NetworkInput, attention: Callable[[], Sequence[Array]], band: str | None
    ) -> Array:
        session = self._get_session("infer", tile, band)
        matrices = {get_attention_input_name(index): matrix for index, matrix in enumerate(attention())}
        return self._run_session(session, tile.get_arrays() | matrices)[0]

    def _run_session(self, session: ort.InferenceSession, arrays: dict[str, Array]) -> list[Array]:
        with self._run_semaphore:
            return session.run(None, {name: np.ascontiguousarray(array) for name, array in arrays.items()})

    def _get_session(
        self, operation: Literal["attention", "infer"], inputs: NetworkInput, band: str | None
    ) -> ort.InferenceSession:
        band = band if band in self._weights.bands else None
        fixed_sizes: dict[str, int] = {}
        if inputs.samples.size >= _FIXED_SIZE_SAMPLE_COUNT:
            for name, array in inputs.get_arrays().items():
                fixed_sizes |= {f"{name}_{axis}": length for axis, length in enumerate(array.shape)}
        signature = (inputs.kind, band, *fixed_sizes.values())
        # An arena holds a few hundred megabytes, so each operation keeps only its latest session with one.
        key = (operation, None if fixed_sizes else signature)
        with self._locks[operation]:
            stored_signature, session = self._sessions.pop(key, (None, None))
            if stored_signature != signature:
                del session
                weights = self._weights.select_band(band)
                graph_id = GraphId.for_config(weights.config, operation, inputs.kind)
                session = self._create_session(weights, graph_id, fixed_sizes)
            self._sessions[key] = signature, session
        return session

    def _create_session(
        self, weights: Weights, graph_id: GraphId, fixed_sizes: dict[str, int]
    ) -> ort.InferenceSession:
        graph = weights.graphs.get(graph_id.name) or _export_with_torch(weights, graph_id)
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _FATAL_SEVERITY
        options.enable_mem_pattern = False
        options.enable_cpu_mem_arena = bool(fixed_sizes)
        for name, length in fixed_sizes.items():
            options.add_free_dimension_override_by_name(name, length)
        if self._gpu:
            options.add_provider_for_devices([self._gpu], {})
        try:
            tensors = [weights.tensors[key].astype(np.float32, copy=False) for key in graph.tensor_keys]
            values = [ort.OrtValue.ortvalue_from_numpy(tensor) for tensor in tensors]
            options.add_external_initializers(list(graph.tensor_keys), values)
            providers = None if self._gpu else ["CPUExecutionProvider"]
            return ort.InferenceSession(graph.decompress(), options, providers, enable_fallback=False)
        except (*_RUNTIME_ERRORS, KeyError, zlib.error) as error:
            if _is_out_of_memory(error) or (self._gpu and isinstance(error, _RUNTIME_ERRORS)):
                raise
            cause = f"the tensors do not match the graph {graph_id.name}: {_get_first_line(error)}"
            raise WeightsError(weights.path, cause) from error


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(
        part in str(error).lower() for part in _OUT_OF_MEMORY_MESSAGES
    )


def _get_first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _validate_with_torch(weights: Weights) -> None:
    try:
        from nightrender.models import PHVIISPNet
    except ImportError as error:
        cause = f"holds no ONNX graphs, and torch, which makes them, cannot be imported: {error}"
        raise WeightsError(weights.path, cause) from error
    for band in (None, *weights.bands):
        PHVIISPNet.from_weights(weights.select_band(band))


def _export_with_torch(weights: Weights, graph_id: GraphId) -> Graph:
    from nightrender.models.export import export_graph

    return export_graph(weights.config, graph_id)


@cache
def _find_webgpu_device() -> Any:
    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError as error:
        raise DeviceError("the device 'webgpu' needs the extra 'webgpu': pip install '.[webgpu]'") from error
    _register_plugin(plugin.get_ep_name(), plugin.get_library_path())
    for device in ort.get_ep_devices():
        if device.ep_name == plugin.get_ep_name():
            return device
    raise DeviceError("the device 'webgpu' found no GPU here; try --device cpu")


_register_plugin = cache(ort.register_execution_provider_library)
