"""What both jobs ask of any kind of score. A new kind is a `Model` with its `Scorer`, and a row in `registry.py`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.models.factors import Factors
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
        """Positions among all items, ascending."""

    def of_candidates(self, slots: np.ndarray) -> "BlockScorer": ...

    def score(self, block: Any, rows_at_once: int) -> Iterator[RunScores]: ...


@dataclass(frozen=True, eq=False)
class Scorer:
    """A fitted model. With `priority` and `for_candidates`, both jobs can use it under every rule."""

    source: UsersByItems  # its users and items
    blocks: Blocks[Any]  # what it knows of the users: a Block, an EventBlock or a FactorBlock

    name = "scores"  # as a result's `path` shows it
    score_type = "float32"
    largest_score = np.inf
    is_exact = True  # false where an item that is no candidate might have had a better score
    leaves_out_old_pairs = False  # whether it sees to `new_items` by itself

    @property
    def factors(self) -> Factors | None:
        """Where scores are inner products, both jobs have a faster path."""
        return None

    @property
    def stored(self) -> Matrix | None:
        """Where scores are stored values, a summary is chosen on all users and items, and can be proven."""
        return None

    def priority(self) -> np.ndarray:
        """For each item, how likely it is to be listed. The highest become the candidates, and -inf never does."""
        raise NotImplementedError

    def for_candidates(self, candidates: np.ndarray) -> Delayed:
        """Gives a BlockScorer."""
        raise NotImplementedError

    def n_sampled_users(self) -> float:
        """About how many users shared lists should be chosen on."""
        return SAMPLED_USERS

    def record(self, candidates: np.ndarray | None) -> Json:
        """The keys that it adds to a result's record."""
        return {}

    def reasons(self, items: np.ndarray) -> Reasons | None:
        """What `explain` needs to know of these items, where a score can be taken apart."""
        return None


class Model(Protocol):
    """Settings alone. Equal models are fitted only once to one dataset, so they must be hashable."""

    def fit(self, data: Dataset, seed: int) -> Scorer: ...


def fitted(model: Model, data: Dataset, seed: int) -> Scorer:
    if (model, seed) not in data.fitted:
        data.fitted[model, seed] = model.fit(data, seed)
    return data.fitted[model, seed]
