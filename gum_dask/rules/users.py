"""Who gets a list, and what each of them may get."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False, kw_only=True)
class UserRules:
    """What narrows some users' lists. Every field, a subclass's too, has a row for each user."""

    seen: sparse.csr_array | None = None  # users × all items, sorted rows: a stored entry excludes
    candidates: sparse.csr_array | None = None  # the same: only a stored entry may be listed
    markets: np.ndarray | None = None  # int32; -1 for none
    full: np.ndarray | None = None  # int32: the categories of which the user may get no more, and then -1s

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{name: part[rows] for name, part in vars(self).items() if part is not None})
