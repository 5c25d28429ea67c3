"""What the jobs ask of a model. A new one is a `Model` with its `Scorer`, and a row in `registry.py`.

A `Model` holds settings, and declares what it needs of the input. Its `Scorer` is the fit to one dataset, and declares
what its scores mean and what it can do. The jobs read these declarations, and never ask which model they have.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed
from gum_dask.errors import InputError
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.events import EventBlock, as_date
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.users_by_items import IdsOnly, UsersByItems
from gum_dask.models.factors import Factors
from gum_dask.models.period import Period
from gum_dask.models.reasons import Reasons
from gum_dask.records import Json

CELLS_AT_ONCE = 2**21
SAMPLED_USERS = 30_000


class RunScores(NamedTuple):
    """The scores of a run of users. NaN marks a pair that counts for nothing, and is never on a personal list."""

    dense: np.ndarray  # (users, candidates)
    own: sparse.csr_array  # users × all items: further pairs that are worth a look, such as a user's earlier items


class BlockScorer(Protocol):
    """The part of a scorer that travels to the blocks. A user's scores must not depend on the rest of their block."""

    @property
    def candidates(self) -> np.ndarray:
        """Their positions among all items, in ascending order."""

    def of_candidates(self, slots: np.ndarray) -> "BlockScorer": ...

    def score(self, block: Any, rows_at_once: int) -> Iterator[RunScores]: ...


@dataclass(frozen=True, eq=False)
class Scorer:
    """A fitted model. With `factors`, or `priority` and `for_candidates`, both jobs can use it under every rule."""

    source: UsersByItems  # its users and items
    blocks: Blocks[Any]  # what it knows of the users: each is a Block, an EventBlock or a FactorBlock

    name = "scores"  # as a result's `path` shows it
    score_type = "float32"
    largest_score = np.inf
    is_exact = True  # false where an item that is no candidate might have had a better score
    leaves_out_old_pairs = False  # whether it applies `new_items` by itself

    @property
    def period(self) -> Period | None:
        """Where a score is the probability of an event, this is the period of that event."""
        return None

    @property
    def gives_chances(self) -> bool:
        """Whether scores are probabilities, so that their sum is the number of hits to expect."""
        return self.period is not None

    @property
    def counts_first_events(self) -> bool:
        """Whether a chance is that of the user's first event for the item."""
        return False

    @property
    def folds_in(self) -> bool:
        """Whether it can score new users from their events, without being fitted again."""
        return False

    @property
    def factors(self) -> Factors | None:
        """Where scores are inner products, both jobs have a faster path."""
        return None

    @property
    def blend(self) -> Any:
        """Where scores are inner products plus a sum over neighbours: the `BlendScorer`, whose search is exact."""
        return None

    @property
    def stored(self) -> Matrix | None:
        """Where scores are stored values, a summary is chosen on all users and items, and can be proven."""
        return None

    def priority(self) -> np.ndarray:
        """How likely each item is to be listed. The highest become the candidates, and an item at -inf never does."""
        raise NotImplementedError

    def for_candidates(self, candidates: np.ndarray) -> Delayed:
        """The BlockScorer for these items."""
        raise NotImplementedError

    def n_sampled_users(self) -> float:
        """About how many users shared lists should be chosen on."""
        return SAMPLED_USERS

    def unknown_users(self, sizes: Sequence[int]) -> Blocks[Any]:
        """Blocks like its own, of users of whom it knows nothing."""
        return Blocks.of(sizes).map(EventBlock.empty, self.source.shape[1])

    def with_users(self, blocks: Blocks[Any], id_blocks: Blocks[pa.Array], block_rows: tuple[int, ...]) -> "Scorer":
        """The same fit, for these users in place of its own."""
        return replace(self, source=IdsOnly.of(self.source, id_blocks, block_rows), blocks=blocks)

    def record(self, candidates: np.ndarray | None) -> Json:
        """The keys that it adds to a result's record. A saved result's scores are chances if it has `forecast`."""
        if (period := self.period) is None:
            return {}
        forecast = {
            "days": period.days,
            "since": as_date(period.start),
            "until": as_date(period.end),
            "new_items": self.counts_first_events,
            "candidates": 0 if candidates is None else len(candidates),
        }
        return {"forecast": forecast | ({"lead_time": period.lead_time} if period.lead_time else {})}

    def reasons(self, items: np.ndarray) -> Reasons | None:
        """What `explain` needs to know of these items, where a score can be taken apart. It is made when first used."""
        return None


class Model:
    """Subclasses are frozen dataclasses, since equal models are fitted only once to one dataset."""

    learns_from_events: ClassVar[bool] = True  # false where the input holds the scores or the factors themselves
    needs_dates: ClassVar[bool] = False
    uses_values: ClassVar[bool] = True  # false where `transform` and `half_life` would change nothing
    gives_factors: ClassVar[bool] = False  # whether `precision` and `metric` apply to its search
    lists_only_new_items: ClassVar[bool] = False  # as with `new_items`, whether or not that is given
    n_training_periods: ClassVar[int] = 0  # it learns from what happened in so many of the last periods

    @property
    def name(self) -> str:
        """As the way of a backtest is called."""
        return type(self).__name__.lower()

    @property
    def shown(self) -> str:
        """As a message names it."""
        return f"The model {self.name}"

    def days_of_log(self, period_days: int, lead_time: int) -> int:
        """How many days of events it needs. A training period is seen across the lead time, as the planned one is."""
        return (self.n_training_periods + 1) * period_days + (lead_time if self.n_training_periods else 0)

    def fit(self, data: Dataset, seed: int) -> Scorer:
        raise NotImplementedError


def interactions_of(data: Dataset) -> Matrix:
    if not isinstance(data.source, Matrix):
        raise InputError("The model learns from a log or a matrix, but the input is factors. Give their events.")
    return data.source


def fitted(model: Model, data: Dataset, seed: int) -> Scorer:
    if (model, seed) not in data.fitted:
        data.fitted[model, seed] = model.fit(data, seed)
    return data.fitted[model, seed]
