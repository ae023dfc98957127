"""Refuses to render in a forked child that has inherited locks or thread pools which would hang it."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nightrender.errors import DeviceError

#: One entry for each guarded block that is running, in any thread.
_active_blocks: list[object] = []
_inherited = {"active_block": False, "torch": False}


@contextmanager
def guard_against_fork(uses_torch: bool = False) -> Iterator[None]:
    """Mark a block that takes locks, so that a child which is forked meanwhile gets an error, not a deadlock.

    Raises:
        DeviceError: If this process was forked during such a block, or `uses_torch` is set and the parent had
            loaded torch, whose thread pools and CUDA context do not survive a fork.
    """
    if _inherited["active_block"] or (uses_torch and _inherited["torch"]):
        moment = "while another thread was rendering" if _inherited["active_block"] else "after loading torch"
        raise DeviceError(
            f"this process was forked {moment}, and cannot render;"
            " start it with multiprocessing's 'spawn' or 'forkserver' method"
        )
    _active_blocks.append(None)
    try:
        yield
    finally:
        _active_blocks.pop()


def _record_inherited_state() -> None:
    _inherited.update(active_block=bool(_active_blocks), torch="torch" in sys.modules)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_record_inherited_state)
