"""Name an option the way that the caller wrote it.

Messages are written with flags, as in "Give --layout long". The command prints them so. Python and pipeline files
get keywords instead: 'Give layout="long"'.
"""

import re
import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# By keyword: the words that it takes as a value, or None for a switch. Declaring an option adds it here.
KEYWORDS: dict[str, Collection[str] | None] = {}
_FLAG = re.compile(r"""(?<![^\s(])--(no-)?([a-z][a-z-]*)(?: ('[^']*'(?:"'"'[^']*')*|"[^"]*"|\d+\b|[a-z][\w-]*))?""")
_wants_flags = ContextVar("wants_flags", default=False)


def flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def for_shell(value: str) -> str:
    """A flag's value in a message, quoted so that it can be pasted."""
    return "'" + value.replace("'", """'"'"'""") + "'"


@contextmanager
def spelling_flags() -> Iterator[None]:
    token = _wants_flags.set(True)
    try:
        yield
    finally:
        _wants_flags.reset(token)


def for_caller(message: str) -> str:
    return message if _wants_flags.get() else _FLAG.sub(_as_keyword, message)


def _as_keyword(found: re.Match[str]) -> str:
    keyword, following = found[2].replace("-", "_"), found[3] or ""
    if keyword not in KEYWORDS:
        return found[0]
    if (words := KEYWORDS[keyword]) is None:
        return f"{keyword}={not found[1]} {following}".rstrip()
    if following.startswith("'"):
        following = repr(shlex.split(following)[0])
    if following in words:
        return f'{keyword}="{following}"'
    return f"{keyword}{' ' if following[:1].isalpha() else '='}{following}" if following else keyword


def listed_flags(names: list[str]) -> str:
    """As in "--a, --b and --c"."""
    *others, last = map(flag, names)
    return f"{', '.join(others)} and {last}" if others else last
