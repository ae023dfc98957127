"""This process's rank among those that share a batch or a training run. Importing this needs no torch."""

import os
from dataclasses import dataclass

from nightrender.errors import UsageError

#: torchrun sets this variable in every process that it starts.
_TORCHRUN_VARIABLE = "TORCHELASTIC_RUN_ID"


@dataclass(frozen=True)
class DistributedContext:
    """The default is a process that runs alone."""

    rank: int = 0
    world_size: int = 1
    #: The rank among the processes on this machine.
    local_rank: int = 0
    #: Whether torchrun started several processes, which can then communicate through its store.
    has_store: bool = False

    @classmethod
    def from_environment(cls) -> DistributedContext:
        """Read RANK, WORLD_SIZE and LOCAL_RANK, whichever launcher set them.

        Raises:
            UsageError: If one is not a whole number, or RANK is not below WORLD_SIZE.
        """
        if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
            return cls()
        rank, world_size, local_rank = map(_read_integer, ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
        if rank >= world_size:
            raise UsageError(f"RANK ({rank}) must be below WORLD_SIZE ({world_size})")
        return cls(rank, world_size, local_rank, world_size > 1 and _TORCHRUN_VARIABLE in os.environ)

    @classmethod
    def from_torchrun(cls) -> DistributedContext:
        """As `from_environment`, for work that needs a process group: without torchrun, run alone."""
        return cls.from_environment() if _TORCHRUN_VARIABLE in os.environ else cls()

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def is_isolated(self) -> bool:
        """Whether there are other ranks, but no store to reach them through."""
        return self.world_size > 1 and not self.has_store


def _read_integer(name: str) -> int:
    text = os.environ.get(name, "0")
    if not text.isdecimal():
        raise UsageError(f"{name} must be a whole number, not {text!r}")
    return int(text)
