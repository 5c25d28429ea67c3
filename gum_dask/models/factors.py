"""A trained model: user factors in row blocks that Dask loads, and item factors on the driver."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask.blocks import Blocks, Delayed
from gum_dask.blocks.per_user import PerUser
from gum_dask.errors import InputError
from gum_dask.log import with_warnings
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.records import FactorsRecord, Json

FORMAT_VERSION = 1  # of their folder
# Scores of larger factors could overflow float32.
LARGEST_FACTOR = np.float32(1e15)
MAX_BLOCK_ROWS = 2**16
# Brute force takes a few seconds over this many products, and the exact search a few hundredths.
BLOCK_PRODUCTS = 120 * 10**9


@dataclass(frozen=True, eq=False)
class FactorBlock:
    factors: np.ndarray  # (rows, rank), float32 or float64, all finite
    user_ids: pa.Array | None = None

    def __getitem__(self, rows: slice | np.ndarray) -> "FactorBlock":
        if self.user_ids is None:
            return FactorBlock(self.factors[rows])
        ids = self.user_ids[rows] if isinstance(rows, slice) else self.user_ids.take(rows)
        return FactorBlock(self.factors[rows], ids)

    def ids(self, first_row: int) -> pa.Array:
        """The users' ids or, where they have none, their positions."""
        return pa.array(first_row + np.arange(len(self.factors))) if self.user_ids is None else self.user_ids

    def __sizeof__(self) -> int:  # Dask weighs results by this
        return self.factors.nbytes + (0 if self.user_ids is None else self.user_ids.nbytes)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Factors(UsersByItems):
    """A trained model, as `read_factors` and `factorize` return it.

    Attributes
    ----------
    shape : tuple of int
        The numbers of users and of items.
    rank : int
        The number of factors in each row.
    user_factors, item_factors : array
        Rows × rank. A score is the inner product of a user's row and an item's.
    user_ids, item_ids : array
        The id of each row, or its position where the input had no ids.
    warnings : list of str
        What may have been misread, each with the option that settles it.

    Examples
    --------
    >>> factors = gd.read_factors(np.ones((3, 2)), np.eye(2))
    >>> factors.shape, factors.rank
    ((3, 2), 2)
    """

    user_blocks: Blocks[FactorBlock]  # at least one
    user_id_blocks: Blocks[pa.Array]  # the blocks' ids alone, which are far cheaper to load
    item_factors: np.ndarray  # float64 if either side is
    lazy_item_factors: Delayed  # item_factors for tasks. Where they come from a file, the workers read it
    training: FactorsRecord | None = None  # where `factorize` made them
    settings: Json = field(default_factory=dict)  # the `model` and how it was trained, as far as that is known
    _owner = "the factors'"

    @property
    def id_blocks(self) -> Blocks[pa.Array]:
        return self.user_id_blocks

    @property
    def rank(self) -> int:
        return self.item_factors.shape[1]

    @property
    def user_factors(self) -> PerUser:
        return PerUser(self.user_blocks.map(getattr, "factors"), (self.shape[0], self.rank))

    def cut(self, max_rows: int) -> "Factors":
        """The same factors in blocks of at most `max_rows`."""
        if max(self.block_rows) <= max_rows:
            return self
        cuts = [(at, span) for at, n_rows in enumerate(self.block_rows) for span in even_spans(n_rows, max_rows)]
        numbers, spans = zip(*cuts, strict=True)
        blocks, ids = (each.take(numbers).map(_rows, Blocks.of(spans)) for each in (self.user_blocks, self.id_blocks))
        return replace(
            self, user_blocks=blocks, user_id_blocks=ids, block_rows=tuple(stop - start for start, stop in spans)
        )

    def __repr__(self) -> str:
        size = f"{self.shape[0]:,} users and {self.shape[1]:,} items"
        return with_warnings(f"<Factors of {size}, rank {self.rank}>", self.warnings)


def _rows(block: Any, span: tuple[int, int]) -> Any:
    return block[slice(*span)]


def rows_per_block(n_users: int, item_values: int = 1) -> int:
    """Enough blocks to share out, none so small that its task costs more than its work.

    `item_values` is items × rank, where that is known.

    >>> [-(-n_users // rows_per_block(n_users, 3_000_000)) for n_users in (500, 30_000, 1_000_000, 5_000_000)]
    [1, 4, 25, 77]
    """
    n_blocks = min(max(-(-n_users * item_values // BLOCK_PRODUCTS), 4), 64)
    return min(max(-(-n_users // n_blocks), 512), MAX_BLOCK_ROWS)


def even_spans(n_rows: int, max_rows: int) -> list[tuple[int, int]]:
    """The fewest runs of at most `max_rows` that cover the rows, as equal as can be.

    >>> even_spans(10, 4)
    [(0, 3), (3, 6), (6, 10)]
    """
    count = -(-n_rows // max_rows)
    return [(n_rows * at // count, n_rows * (at + 1) // count) for at in range(count)]


def factor_type(dtype: np.dtype, name: str) -> np.dtype:
    """Float32 for factors that are that or less, and float64 for all others."""
    if dtype.kind not in "biuf":
        raise InputError(f"{name} hold values of type {dtype}, but they must hold real numbers.")
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize <= 4 else np.float64)


def checked_factors(values: np.ndarray, name: str, first_row: int = 0, ids: pa.Array | None = None) -> np.ndarray:
    """`values` as contiguous floats, all finite. `name` is plural, such as "The user factors"."""
    values = np.ascontiguousarray(values, factor_type(values.dtype, name))
    with np.errstate(all="ignore"):
        surely_fine = np.vdot(values, values) < float(LARGEST_FACTOR) ** 2 / 2  # one quick pass
    if not surely_fine and len(faults := np.argwhere(~(np.abs(values) <= LARGEST_FACTOR))):
        row, column = faults[0]
        owner = "" if ids is None else f", which has the id {ids[int(row)].as_py()!r}"
        raise InputError(
            f"{name} hold {values[row, column]} in row {first_row + row} (counting from 0){owner}. Factors must be "
            f"finite and at most {LARGEST_FACTOR:g} in size. If training diverged, train again; else drop that row."
        )
    return values
