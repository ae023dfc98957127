"""The interface of the network's two operations, shared by torch and by the ONNX graphs made from it.

"attention" takes a batch of patches and returns the frame's attention matrices. "infer" takes one tile and
those matrices, and returns packed RGB. A change here needs a new `serialization.GRAPH_VERSION`.
"""

from dataclasses import dataclass, fields
from typing import Literal, NamedTuple

from nightrender.arrays import Array
from nightrender.weights.config import InputKind, NetworkConfig

#: Attention is pooled over a grid of this many patches on each side.
ATTENTION_GRID_SIZE = 3


@dataclass(frozen=True)
class NetworkInput:
    """(B, C, h, w) float32 arrays, named as the graphs' inputs. See `models.input_encoding` for each one."""

    kind: InputKind
    samples: Array
    gain: Array = None
    shot: Array = None
    read: Array = None
    measured: Array = None

    def get_arrays(self) -> dict[str, Array]:
        """Return the arrays that this kind of input has, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {name: array for name, array in values.items() if array is not None}


class GraphId(NamedTuple):
    operation: Literal["attention", "infer"]
    kind: InputKind
    has_refiner: bool

    @classmethod
    def for_config(
        cls, config: NetworkConfig, operation: Literal["attention", "infer"], kind: InputKind
    ) -> GraphId:
        return cls(operation, kind, config.refiner and operation == "infer" and kind == InputKind.BAYER)

    @property
    def name(self) -> str:
        """The graph's key in a weights file."""
        return f"{self.operation}-{self.kind}" + ("-refined" if self.has_refiner else "")


def get_attention_input_name(index: int) -> str:
    return f"attention{index}"
