"""A holdout: the split of the users, and the figures of summary.json's "holdout"."""

from dataclasses import asdict, dataclass
from typing import Any

from gum_dask.api.problem import PreparedInput
from gum_dask.errors import InputError, MissingExtraError, import_extra, number
from gum_dask.log import logger
from gum_dask.summary.blocks import DaskBlocks
from gum_dask.summary.holdout import CONFIDENCE, count_weighted, estimate, kmeans_lists, one_side
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Itemsets


def checked_fraction(holdout: object) -> float:
    if not 0 < (fraction := number("holdout", holdout)) < 1:
        raise InputError(f"holdout is {holdout!r}, but it must be a share of the users between 0 and 1, such as 0.2.")
    return fraction


@dataclass(frozen=True, eq=False)
class Split:
    training: Problem
    held_out: DaskBlocks
    heading: dict[str, Any]

    @classmethod
    def of(cls, problem: PreparedInput, users: Problem, fraction: float, seed: int) -> "Split":
        sides = [problem.derived(one_side, fraction=fraction, seed=seed, held_out=side) for side in (False, True)]
        n_training, n_held_out = (side.total(count_weighted) for side in sides)
        if n_held_out < 2 or not n_training:
            raise InputError(
                f"holdout {fraction} leaves {n_training} users to fit on and {n_held_out} to test on, but it needs "
                "at least 1 and 2. Choose a share nearer to a half."
            )
        heading = {"fraction": fraction, "n_users": n_held_out, "confidence": CONFIDENCE}
        return cls(problem.survey(users.rules, sides[0]), sides[1], heading)

    def report(self, lists: Itemsets, n_groups: int, seed: int) -> dict[str, Any]:
        """Utility per held-out user, beside two simpler ways fitted on the same users, and the paired differences."""
        rivals: dict[str, Itemsets] = {"top_l": (self.training.top_l,)}
        try:
            import_extra("sklearn.cluster", "sklearn", "The holdout's comparison with k-means")
            rivals["kmeans"] = kmeans_lists(self.training, n_groups, seed)
        except MissingExtraError as error:
            logger.warning(str(error))
        contrasts: dict[str, tuple[Itemsets, Itemsets]] = {"summary": (lists, ())}
        for name, rival in rivals.items():
            contrasts |= {name: (rival, ()), f"gain_over_{name}": (lists, rival)}
        estimates = estimate(self.held_out, list(contrasts.values()))
        return self.heading | {name: asdict(found) for name, found in zip(contrasts, estimates, strict=True)}
