"""A holdout: the split of the users, and the figures of summary.json's "holdout"."""

from dataclasses import asdict, dataclass
from typing import Any

from gum_dask.blocks import Blocks
from gum_dask.clock import Clock
from gum_dask.errors import InputError, MissingExtraError, import_extra
from gum_dask.log import logger
from gum_dask.planning.shared.prepare import Prepared
from gum_dask.records import Json
from gum_dask.summary.holdout import CONFIDENCE, count_weighted, estimate, kmeans_lists, one_side
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Itemsets
from gum_dask.trace import warn


@dataclass(frozen=True, eq=False)
class Split:
    training: Problem
    held_out: Blocks[Any]
    heading: Json

    @classmethod
    def of(cls, prepared: Prepared, fraction: float, seed: int) -> "Split":
        rows = prepared.rows
        sides = [rows.weighted.map(one_side, fraction, seed, held_out) for held_out in (False, True)]
        sides = [side.persist() if rows.in_memory else side for side in sides]
        n_training, n_held_out = (side.map(count_weighted).sum() for side in sides)
        if n_held_out < 2 or not n_training:
            raise InputError(
                f"--holdout {fraction} leaves {n_training} users to fit on and {n_held_out} to test on, but it needs "
                "at least 1 and 2. Choose a share nearer to a half."
            )
        heading = {"fraction": fraction, "n_users": n_held_out, "confidence": CONFIDENCE}
        return cls(prepared.survey(sides[0]), sides[1], heading)

    def report(self, lists: Itemsets, n_groups: int, seed: int, clock: Clock) -> Json:
        """Utility per held-out user, beside two simpler ways fitted on the same users, and the paired differences."""
        rivals: dict[str, Itemsets] = {"top_l": (self.training.top_l,)}
        try:
            import_extra("sklearn.cluster", "sklearn", "The holdout's comparison with k-means")
            if kmeans := kmeans_lists(self.training, n_groups, seed, clock):
                rivals["kmeans"] = kmeans
            else:
                warn("The holdout has no comparison with k-means, which needs more time. Raise --time-limit.")
        except MissingExtraError as error:
            logger.warning(str(error))
        contrasts: dict[str, tuple[Itemsets, Itemsets]] = {"summary": (lists, ())}
        for name, rival in rivals.items():
            contrasts |= {name: (rival, ()), f"gain_over_{name}": (lists, rival)}
        estimates = estimate(self.held_out, list(contrasts.values()))
        return self.heading | {name: asdict(found) for name, found in zip(contrasts, estimates, strict=True)}
