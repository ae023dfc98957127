"""Exports the network's operations to ONNX graphs without weights, and stores them in weights files.

`python -m nightrender.models.export [FILE...]` refreshes the graphs of the shipped weights, or of the files
given. With `--check` it only verifies them.
"""

import argparse
import io
import os
import sys
import threading
import warnings
import zlib
from dataclasses import replace
from functools import cache

import onnx
import torch
from torch import Tensor, nn

from nightrender.models.operations import compute_attention, infer_tile
from nightrender.models.phvi_ispnet import PHVIISPNet
from nightrender.weights.config import ARCHITECTURES, InputKind, NetworkConfig
from nightrender.weights.graphs import ATTENTION_GRID_SIZE, GraphId, NetworkInput, get_attention_input_name
from nightrender.weights.serialization import Graph, Weights, read_weights, write_weights

_OPSET_VERSION = 20
#: The channels of each input. Heights and widths are dynamic, as is the channel count of RGB samples.
_INPUT_CHANNELS = {
    InputKind.BAYER: {"samples": 4, "gain": 4, "shot": 4, "read": 4},
    InputKind.MOSAIC: {"samples": 1, "gain": 3, "shot": 3, "read": 3, "measured": 3},
    InputKind.RGB: {"samples": 3, "gain": 3, "shot": 3, "read": 3},
    InputKind.PACKED: {"samples": 4},
}
_EXAMPLE_SIZE = 32
#: The exporter keeps global state.
_EXPORT_LOCK = threading.Lock()


class _Operation(nn.Module):
    """One operation with positional arguments, as the exporter needs."""

    def __init__(self, network: PHVIISPNet, graph_id: GraphId) -> None:
        super().__init__()
        self.network, self.graph_id = network, graph_id

    def forward(self, *arguments: Tensor) -> Tensor | list[Tensor]:
        names = _INPUT_CHANNELS[self.graph_id.kind]
        inputs = NetworkInput(self.graph_id.kind, **dict(zip(names, arguments, strict=False)))
        if self.graph_id.operation == "attention":
            return compute_attention(self.network, inputs)
        return infer_tile(self.network, inputs, arguments[len(names) :])


@cache
def export_graph(config: NetworkConfig, graph_id: GraphId) -> Graph:
    """Trace one operation of the architecture `config`. The graph's initializers are external."""
    with _EXPORT_LOCK, torch.random.fork_rng([]):
        network = PHVIISPNet(replace(config, refiner=graph_id.has_refiner)).eval().requires_grad_(False)
        for parameter in network.parameters():  # the exporter would merge equal parameters
            parameter.uniform_(0.01, 0.02)
        model = _trace_operation(network, graph_id)
    tensor_keys = _externalize_weights(model.graph, set(network.state_dict()))
    return Graph(zlib.compress(model.SerializeToString()), tensor_keys)


def export_graphs(weights: Weights) -> dict[str, Graph]:
    """Return every graph that rendering with `weights` can need, by name."""
    configs = {weights.select_band(band).config for band in (None, *weights.bands)}
    graph_ids = {
        GraphId.for_config(config, operation, kind)
        for config in configs
        for kind in config.input_kinds
        for operation in ("attention", "infer")
        if operation == "infer" or any(config.heads)
    }
    return {graph_id.name: export_graph(weights.config, graph_id) for graph_id in sorted(graph_ids)}


def embed_graphs(model: str | os.PathLike[str]) -> None:
    """Rewrite a weights file with its graphs, so that it renders on a CPU without importing torch."""
    weights = read_weights(model)
    write_weights(replace(weights, graphs=export_graphs(weights)))


def _trace_operation(network: PHVIISPNet, graph_id: GraphId) -> onnx.ModelProto:
    batch_size = ATTENTION_GRID_SIZE**2 if graph_id.operation == "attention" else 1
    examples = {
        name: torch.rand(batch_size, channel_count, _EXAMPLE_SIZE, _EXAMPLE_SIZE)
        for name, channel_count in _INPUT_CHANNELS[graph_id.kind].items()
    }
    dynamic_axes = {name: {2: f"{name}_2", 3: f"{name}_3"} for name in examples}
    if graph_id.kind == InputKind.RGB:
        dynamic_axes["samples"][1] = "samples_1"
    if graph_id.operation == "infer":
        matrices = compute_attention(network, NetworkInput(graph_id.kind, **examples))
        examples |= {get_attention_input_name(index): matrix for index, matrix in enumerate(matrices)}
    file = io.BytesIO()
    # The TorchScript exporter is deprecated, but takes a tenth of the time of torch.export.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Operation(network, graph_id).eval(),
            tuple(examples.values()),
            file,  # type: ignore[arg-type]
            input_names=list(examples),
            dynamic_axes=dynamic_axes,
            opset_version=_OPSET_VERSION,
            do_constant_folding=False,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def _externalize_weights(graph: onnx.GraphProto, state_keys: set[str]) -> tuple[str, ...]:
    """Turn each parameter into an external initializer named by its state dict key, and return those keys."""
    names = {f"network.{key}": key for key in state_keys}
    parameters = [tensor for tensor in graph.initializer if tensor.name in names]
    for tensor in parameters:
        tensor.name = names[tensor.name]
        onnx.external_data_helper.set_external_data(tensor, "weights")
        tensor.ClearField("raw_data")
    # The exporter's long names for intermediate values would be most of the graph.
    intermediates = (name for node in graph.node for name in node.output if name.startswith("/"))
    names |= {name: f"t{index}" for index, name in enumerate(intermediates)}
    for node in graph.node:
        node.ClearField("name")
        for values in (node.input, node.output):
            values[:] = [names.get(name, name) for name in values]
    return tuple(tensor.name for tensor in parameters)


def has_current_graphs(weights: Weights) -> bool:
    """Return whether the stored graphs have the nodes and weights that today's code exports."""

    def describe(graphs: dict[str, Graph]) -> dict[str, object]:
        return {
            name: (list(onnx.load_from_string(graph.decompress()).graph.node), graph.tensor_keys)
            for name, graph in graphs.items()
        }

    return describe(weights.graphs) == describe(export_graphs(weights))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(ARCHITECTURES), metavar="FILE")
    parser.add_argument("--check", action="store_true", help="fail if the stored graphs are out of date")
    arguments = parser.parse_args()
    for model in arguments.models:
        if not arguments.check:
            embed_graphs(model)
        elif not has_current_graphs(read_weights(model)):
            sys.exit(f"{model}: the ONNX graphs are out of date; run python -m nightrender.models.export")


if __name__ == "__main__":
    main()
