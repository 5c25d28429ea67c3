"""What a call meets on its way and its result must record: warnings, the side files it read, and a time limit."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gum_dask.log import breaking_silence, logger
from gum_dask.spelling import for_caller

Fetched = TypeVar("Fetched")


@dataclass
class Trace:
    warnings: list[str] = field(default_factory=list)
    side_inputs: list[str] = field(default_factory=list)  # a fingerprint of each, in the order of reading
    started: float = field(default_factory=time.perf_counter)
    cut_short: bool = False  # whether a time limit stopped any stage
    fetched: dict[str, Any] = field(default_factory=dict)


_open_traces: ContextVar[tuple[Trace, ...]] = ContextVar("open_traces", default=())
_is_muted = ContextVar("is_muted", default=False)


@contextmanager
def tracing() -> Iterator[Trace]:
    """Collect what the body notes in this thread. An enclosing trace gets it too."""
    token = _open_traces.set((*_open_traces.get(), trace := Trace()))
    try:
        with breaking_silence():
            yield trace
    finally:
        _open_traces.reset(token)


@contextmanager
def muted(is_muted: bool = True) -> Iterator[None]:
    """Drop the body's warnings. For work that is done again on other dates, and has had its say once."""
    token = _is_muted.set(is_muted or _is_muted.get())
    try:
        yield
    finally:
        _is_muted.reset(token)


def warn(message: str) -> None:
    """Say what may make the result wrong, and name the option that settles it."""
    if _is_muted.get():
        return
    logger.warning(message := for_caller(message))
    note_warnings([message])


def note(message: str) -> None:
    """Say what is normal, but worth knowing."""
    if not _is_muted.get():
        logger.info(f"Note: {for_caller(message)}")


def note_warnings(messages: Iterable[str]) -> None:
    """Carry over an input's warnings, which were logged when it was read."""
    for trace in _open_traces.get():
        trace.warnings = list(dict.fromkeys([*trace.warnings, *messages]))


def note_side_input(fingerprint: str) -> None:
    for trace in _open_traces.get():
        trace.side_inputs.append(fingerprint)


def note_cut_short() -> None:
    for trace in _open_traces.get():
        trace.cut_short = True


def once_in_this_run(key: str, fetch: Callable[[], Fetched]) -> Fetched:
    """The outermost trace keeps it."""
    fetched = next((trace.fetched for trace in _open_traces.get()), {})
    if key not in fetched:
        fetched[key] = fetch()
    return fetched[key]
