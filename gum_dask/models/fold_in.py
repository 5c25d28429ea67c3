"""Factors for users whom a model has not seen: the best fit to their events, with the item factors held fixed."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from gum_dask.errors import InputError
from gum_dask.models.als import confidences, solve_rows, widened
from gum_dask.records import Json

# Directions in which the items have less than this share of their largest spread are left out.
MIN_SPREAD = 1e-13


@dataclass(frozen=True, eq=False)
class FoldIn:
    """The solver works in a basis in which the items' gram is the identity. There, a few steps are enough."""

    settings: Json
    items: np.ndarray  # in that basis, widened
    axes: np.ndarray  # (rank, rank)
    lengths: np.ndarray  # the square roots of the gram's eigenvalues

    @classmethod
    def of(cls, items: np.ndarray, settings: Json) -> "FoldIn":
        items = items.astype(np.float64)
        spread, axes = np.linalg.eigh(items.T @ items + settings.get("regularization", 0) * np.eye(items.shape[1]))
        lengths = np.sqrt(np.where(spread > MIN_SPREAD * spread[-1], spread, np.inf))
        return cls(settings, widened(items @ (axes / lengths), np.float64), axes, lengths)

    def factors(self, events: sparse.csr_array) -> np.ndarray:
        """A row for each row of `events`, users × items. It is zero for a user without any."""
        rank, width = len(self.axes), self.items.shape[1]
        if self.settings["model"] != "nmf":
            pairs, start = confidences(events, self.settings["alpha"], np.float64), np.zeros((events.shape[0], width))
            solved = solve_rows(pairs, self.items, np.eye(width), start, 4 * rank + 16, tolerance=1e-11)
            return solved[:, :rank] @ (self.axes / self.lengths).T
        if events.nnz and events.data.min() < 0:
            raise InputError("--new-users has negative values, which NMF cannot fit. Drop them with --where.")
        root = (self.axes * np.nan_to_num(self.lengths, posinf=0)).T
        return np.array([optimize.nnls(root, row[:rank], maxiter=30 * rank)[0] for row in events @ self.items])
