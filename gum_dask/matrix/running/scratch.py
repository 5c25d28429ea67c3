"""Room for results that outgrow memory. A cluster's workers spill by themselves, but Dask's threads never do.

The scratch file has no name, so the system frees it with the last result that uses it, even after SIGKILL.
"""

import mmap
import pickle
import sys
import tempfile
import threading
import weakref
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import IO, Any

import dask
from dask.delayed import Delayed
from dask.utils import parse_bytes

from gum_dask.matrix.block import Block
from gum_dask.matrix.running.crew import current_client
from gum_dask.matrix.running.passes import compute, fits_in_memory, node, persist_and_compute, task

# Results that only wait for the next step get this much memory, so that the finished matrix has the rest.
WAITING_BYTES = 2**28
_ALIGNMENT = 64


@dataclass(frozen=True)
class Held:
    value: Any

    def get(self) -> Any:
        return self.value

    peek = get

    def __sizeof__(self) -> int:
        return sys.getsizeof(self.value)


@dataclass(frozen=True)
class Spilled:
    scratch: "Scratch"
    pickled: bytes  # the object less its arrays
    spans: list[tuple[int, int]]  # where its arrays are in the file

    def get(self) -> Any:
        """The value, read into memory."""
        return pickle.loads(self.pickled, buffers=map(bytearray, self.scratch.views(self.spans)))

    def peek(self) -> Any:
        """The value over the mapped file: only what is touched gets read. Copy out what should last."""
        return pickle.loads(self.pickled, buffers=self.scratch.views(self.spans))

    def __reduce__(self) -> tuple[Any, ...]:  # another process cannot see the file
        return Held, (self.get(),)


Stash = Held | Spilled


class Scratch:
    """Holds the first `allowance` bytes in memory and spills the rest. In another process it holds everything."""

    def __init__(self, allowance: float) -> None:
        self._allowance = allowance
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (float("inf"),)

    def put(self, value: Any) -> Stash:
        with self._lock:
            self._allowance -= sys.getsizeof(value)
            if self._allowance >= 0:
                return Held(value)
            buffers: list[pickle.PickleBuffer] = []
            pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
            return Spilled(self, pickled, [self._append(buffer.raw()) for buffer in buffers])

    def views(self, spans: list[tuple[int, int]]) -> list[memoryview]:
        if self._file is None:
            return []
        whole = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        return [whole[start:stop] for start, stop in spans]

    def _append(self, content: memoryview) -> tuple[int, int]:
        folder = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - it lives as long as this object
                weakref.finalize(self, self._file.close)
            start = self._file.tell()
            self._file.write(content)
            self._file.write(bytes(_ALIGNMENT - len(content) % _ALIGNMENT))
            self._file.flush()
        except OSError as error:
            advice = "Set TMPDIR to a folder with more room."
            raise OSError(error.errno, f"Cannot write scratch data in {folder}: {error.strerror}. {advice}") from None
        return start, start + len(content)


def waiting_room(n_bytes: int = 0) -> Delayed:
    """A node with the scratch space of one shuffle. Where `n_bytes` would far outgrow it, all go to disk."""
    budget = parse_bytes(dask.config.get("gum-dask.memory-budget", None) or WAITING_BYTES)
    if n_bytes > 2 * WAITING_BYTES:
        budget = 0
    return node(Scratch(float("inf") if current_client() else min(budget, WAITING_BYTES)), "scratch")


def passing_through() -> AbstractContextManager[Any]:
    """For a job that only writes its blocks out: on threads, it would gain nothing by keeping them in memory."""
    if current_client() is not None or dask.config.get("gum-dask.memory-budget", None) is not None:
        return nullcontext()
    return dask.config.set({"gum-dask.memory-budget": WAITING_BYTES})


def finish_blocks(blocks: list[Delayed], n_rows: int, n_values: int) -> dict[str, Any]:
    """Compute blocks of about this total size once, into memory or else scratch space. Gives a Matrix's fields."""
    in_memory = current_client() is not None or fits_in_memory(12 * n_values + 20 * n_rows)
    if in_memory:
        blocks, sizes = persist_and_compute(blocks, [task(block_size, block) for block in blocks])
    else:
        scratch = node(Scratch(0), "scratch")
        spilled = compute([task(_spill, block, scratch) for block in blocks])
        blocks, sizes = [task(_load, node(stash, "spilled")) for stash, _ in spilled], [size for _, size in spilled]
    rows, values = zip(*sizes, strict=True)
    return {"blocks": blocks, "block_rows": rows, "nnz": sum(values), "in_memory": in_memory}


def block_size(block: Block) -> tuple[int, int]:
    return block.values.shape[0], int(block.values.nnz)


def _spill(block: Block, scratch: Scratch) -> tuple[Stash, tuple[int, int]]:
    return scratch.put(block), block_size(block)


def _load(stash: Stash) -> Block:
    return stash.get()
