"""A query whose values travel apart from its SQL."""

import re
from collections.abc import Callable, Sequence
from datetime import date
from typing import Self

Value = str | int | float | bool | date


class BoundQuery(str):
    """`texts` are the stretches of SQL around the `values`. As text it shows both, for records; that is never run."""

    texts: Sequence[str]
    values: Sequence[Value]

    @classmethod
    def of(cls, texts: Sequence[str], values: Sequence[Value] = ()) -> Self:
        query = cls(_joined(texts, [repr(str(value)) for value in values]))
        query.texts, query.values = texts, values
        return query

    def with_marks(self, mark: Callable[[int, Value], str]) -> str:
        """The SQL, fit to stand in brackets, with `mark(number, value)` for each value."""
        sql = _joined(self.texts, [mark(number, value) for number, value in enumerate(self.values, 1)])
        return re.sub(r";(\s|;|--[^\n']*)*$", "", sql) + "\n"  # the line break ends a last comment


def _joined(texts: Sequence[str], between: Sequence[str]) -> str:
    return "".join(text + filling for text, filling in zip(texts, [*between, ""], strict=True))
