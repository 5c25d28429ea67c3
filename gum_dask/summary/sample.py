"""A weighted sample of the users on a shortlist of items, for work whose result is checked on all users."""

import numpy as np

from gum_dask.summary import block_ops
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import AnyBlocks

# All users are taken where the shortlist has no more values than this, else a sample of half as many.
MAX_EXPLORED_VALUES = 2_000_000
SAMPLE_USERS = (10_000, 50_000)


def draw_sample(problem: Problem, items: np.ndarray, seed: int) -> tuple[AnyBlocks, int]:
    """The sample's blocks, whose columns are `items`, and its number of users."""
    base, rate = _sampling_rates(problem, items)
    sample = problem.blocks.map(
        block_ops.draw_sample, items=items, size=problem.rules.size, seed=seed, base=base, rate=rate
    ).persist()
    return sample, sample.map(_count_rows).sum()


def needs_sampling(problem: Problem, items: np.ndarray) -> bool:
    return _sampling_rates(problem, items)[0] < np.inf


def _count_rows(rows: block_ops.StoredRows) -> int:
    return rows.n_rows


def _sampling_rates(problem: Problem, items: np.ndarray) -> tuple[float, float]:
    """Half the sample is drawn evenly and half by each user's own best score, so the few heavy users are all in."""
    n_values = problem.scores.count_values(items)
    kept_share = 1.0 if n_values <= MAX_EXPLORED_VALUES else MAX_EXPLORED_VALUES / 2 / n_values
    wanted = float(np.clip(kept_share * problem.n_users, *SAMPLE_USERS))
    if wanted >= problem.n_active:
        return np.inf, 0.0
    if problem.ceiling <= 0 or problem.has_negative:  # own best scores then say little about a user's influence
        return wanted / problem.total_weight, 0.0
    return wanted / 2 / problem.total_weight, wanted / 2 / problem.ceiling
