"""What a call meets on its way and its result must record: warnings, the side files it read, and a time limit."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from gum_dask.log import breaking_silence, logger
from gum_dask.spelling import for_caller


@dataclass
class Trace:
    warnings: list[str] = field(default_factory=list)
    side_inputs: list[str] = field(default_factory=list)  # a fingerprint of each, in the order of reading
    cut_short: bool = False  # whether a time limit stopped any stage


_open_traces: ContextVar[tuple[Trace, ...]] = ContextVar("open_traces", default=())


@contextmanager
def tracing(continued: Trace | None = None) -> Iterator[Trace]:
    """Collect what the body notes in this thread. An enclosing trace gets it too."""
    token = _open_traces.set((*_open_traces.get(), trace := continued or Trace()))
    try:
        with breaking_silence():
            yield trace
    finally:
        _open_traces.reset(token)


def warn(message: str) -> None:
    """Say what may make the result wrong, and name the option that settles it."""
    logger.warning(message := for_caller(message))
    note_warnings([message])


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
