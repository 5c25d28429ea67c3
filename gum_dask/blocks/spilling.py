"""Room for results that outgrow memory.

Dask's threads never spill, and its workers do so only when they are nearly full, which leaves a task little room.

The scratch file has no name, so the system frees it with the last result that uses it, even after SIGKILL.
"""

import mmap
import pickle
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from operator import itemgetter
from typing import IO, Any, SupportsIndex, TypeVar

import dask
from dask.utils import parse_bytes

from gum_dask.blocks.collection import Blocks
from gum_dask.blocks.memory import fits_in_memory
from gum_dask.blocks.scheduling import current_client, worker_folder
from gum_dask.blocks.sources import Mapped

T = TypeVar("T")
Fact = TypeVar("Fact")

# Results that only wait for the next step get this much memory, so that the finished matrix has the rest.
WAITING_BYTES = 2**28
_ALIGNMENT = 64


@dataclass(frozen=True)
class InMemory:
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

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """Another process cannot see the file, so it gets the content, and puts that in a file of its own.

        A worker that is short of memory pickles even these, and they must take no room when it reads them back.
        """
        views = self.scratch.views(self.spans)
        return _spilled_again, (self.pickled, list(map(pickle.PickleBuffer if int(protocol) >= 5 else bytes, views)))


def _spilled_again(pickled: bytes, buffers: list[Any]) -> Spilled:
    scratch = Scratch(0)
    return Spilled(scratch, pickled, [scratch._append(memoryview(buffer).cast("B")) for buffer in buffers])


MaybeSpilled = InMemory | Spilled


class Scratch:
    """Holds the first `allowance` bytes in memory and spills the rest."""

    def __init__(self, allowance: float) -> None:
        self._allowance = allowance
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (self._allowance,)  # each task on a worker gets a file of its own

    def put(self, value: Any) -> MaybeSpilled:
        with self._lock:
            self._allowance -= sys.getsizeof(value)
            if self._allowance >= 0:
                return InMemory(value)
            buffers: list[pickle.PickleBuffer] = []
            pickled = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
            return Spilled(self, pickled, [self._append(buffer.raw()) for buffer in buffers])

    def views(self, spans: list[tuple[int, int]]) -> list[memoryview]:
        if self._file is None:
            return []
        whole = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        return [whole[start:stop] for start, stop in spans]

    def _append(self, content: memoryview) -> tuple[int, int]:
        folder = worker_folder() or dask.config.get("temporary-directory", None) or tempfile.gettempdir()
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


def scratch_space(n_bytes: int = 0) -> Scratch:
    """For results that wait for the next step. Where `n_bytes` would far outgrow it, all go to disk."""
    if current_client() is not None:
        return Scratch(float("inf") if fits_in_memory(n_bytes) else 0)
    budget = parse_bytes(dask.config.get("gum-dask.memory-budget", None) or WAITING_BYTES)
    if n_bytes > 2 * WAITING_BYTES:
        budget = 0
    return Scratch(min(budget, WAITING_BYTES))


def passing_through() -> AbstractContextManager[Any]:
    """For a job that only writes its blocks out: on threads, it would gain nothing by keeping them in memory."""
    if current_client() is not None or dask.config.get("gum-dask.memory-budget", None) is not None:
        return nullcontext()
    return dask.config.set({"gum-dask.memory-budget": WAITING_BYTES})


def spilled(blocks: Blocks[T], describe: Callable[[T], Fact]) -> tuple[Blocks[T], list[Fact]]:
    """Like `Blocks.persist_with`, but the blocks go to scratch files, and each pass loads them again."""
    if isinstance(blocks.source, Mapped) and blocks.source.function is load:  # a shuffle has put them there
        return blocks, blocks.map(describe).compute()
    pairs, facts = blocks.map(_spill, Scratch(0), describe).persist_with(itemgetter(1))
    return pairs.map(itemgetter(0)).map(load), facts


def _spill(block: Any, scratch: Scratch, describe: Callable[[Any], Any]) -> tuple[MaybeSpilled, Any]:
    return scratch.put(block), describe(block)


def load(stash: MaybeSpilled) -> Any:
    return stash.get()
