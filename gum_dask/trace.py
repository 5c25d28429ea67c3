"""What a call meets on its way and its result must record: warnings, the side files it read, and a time limit."""

import inspect
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gum_dask.log import breaking_silence, logger, printable
from gum_dask.spelling import for_caller

Fetched = TypeVar("Fetched")

# Their frames stand between a caller and us: cached properties, and the wrappers of an estimator's methods.
_WRAPPING_PACKAGES = ("functools", "sklearn")


class ResultWarning(UserWarning):
    """Something may make a result wrong. The result's `warnings` hold the same sentence.

    It is raised as soon as it is known. So under `warnings.simplefilter("error", gd.ResultWarning)`, a job stops there
    and writes nothing.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=gd.ResultWarning):
    ...     gd.summarize(np.eye(3), 2, 1).warnings
    []
    """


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
    """Say what may make the result wrong, and name the option that confirms or corrects it."""
    if _is_muted.get():
        return
    logger.warning(message := for_caller(message))
    note_warnings([message])


def note(message: str) -> None:
    """Say what is normal, but worth knowing."""
    if not _is_muted.get():
        logger.info(f"Note: {for_caller(message)}")


def note_warnings(messages: Iterable[str]) -> None:
    """Record and raise warnings that are logged already, such as those of an input that was read earlier."""
    traces, messages = _open_traces.get(), list(dict.fromkeys(messages))
    # The outermost trace is that of the user's call, in which each warning is raised once.
    unraised = [message for message in messages if not traces or message not in traces[0].warnings]
    for trace in traces:
        trace.warnings = list(dict.fromkeys([*trace.warnings, *messages]))
    for message in unraised:
        warnings.warn(printable(message), ResultWarning, stacklevel=_level_of_caller())


def _level_of_caller() -> int:
    """The `stacklevel` of the line that called into this package, for the function that asks."""
    packages, frame = [], inspect.currentframe()
    while frame is not None:
        packages.append(str(frame.f_globals.get("__name__")).partition(".")[0])
        frame = frame.f_back
    level = max(at for at, package in enumerate(packages) if package == "gum_dask") + 1
    while level < len(packages) - 1 and packages[level] in _WRAPPING_PACKAGES:
        level += 1
    return level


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
