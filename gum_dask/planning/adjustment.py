"""Regression within the groups: what a user's earlier periods predict is no sign of an effect, and only adds noise.

A *cell* is the treated or the control users of one group. All that is needed of a cell are the sums of the products of
each user's figures: 1, the outcome, and the predictors.
"""

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.matrix.assignments import Assignments
from gum_dask.matrix.mailing import Mailing

# With fewer users for each predictor, fitting the slopes adds more noise than they remove.
MIN_USERS_PER_PREDICTOR = 15


def count_groups(mailing: Mailing) -> int:
    return len(mailing.lists) if mailing.lists else mailing.assignments.map(_last_group).reduce(max) + 1


def _last_group(rows: Assignments) -> int:
    return 0 if rows.group is None else int(rows.group.max(initial=0))


def cells_of(rows: Assignments) -> np.ndarray:
    """Twice the group, plus 1 in the control; or -1 for a user who is not selected.

    A selected user who was left without a list counts as treated, or the two arms would no longer be alike.
    """
    return np.where(rows.is_selected, 2 * (0 if rows.group is None else rows.group) + rows.is_control, -1)


def cell_products(cells: np.ndarray, figures: np.ndarray, n_groups: int) -> np.ndarray:
    """(n_groups, 2, n, n): the sums of the products of 1 and the columns of `figures`."""
    columns, cells = [np.ones(np.count_nonzero(cells >= 0)), *figures[cells >= 0].T], cells[cells >= 0]
    products = np.zeros((2 * n_groups, len(columns), len(columns)))
    for first, second in zip(*np.triu_indices(len(columns)), strict=True):
        sums = np.bincount(cells, columns[first] * columns[second], 2 * n_groups)
        products[:, first, second] = products[:, second, first] = sums
    return products.reshape(n_groups, 2, *products.shape[1:])


def summed_products(mailing: Mailing, figures: Blocks[np.ndarray]) -> np.ndarray:
    return mailing.assignments.map(cells_of).map(cell_products, figures, count_groups(mailing)).sum()


def centred(products: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's size, its means, and the sums of the products about those means."""
    sizes = products[..., 0, 0]
    means = products[..., 0, 1:] / np.maximum(sizes, 1)[..., None]
    return sizes, means, products[..., 1:, 1:] - sizes[..., None, None] * means[..., :, None] * means[..., None, :]


def fit_slopes(products: np.ndarray) -> np.ndarray:
    """Of the outcome on the predictors, by least squares within the cells. All cells share them."""
    sizes, _, squares = centred(products)
    within, raw = squares.sum(axis=(0, 1)), products.sum(axis=(0, 1)).diagonal()[2:]
    slopes = np.zeros(len(within) - 1)
    varying = np.flatnonzero(within.diagonal()[1:] > 1e-9 * raw)  # the others differ only by rounding
    if sizes.sum() - np.count_nonzero(sizes) >= MIN_USERS_PER_PREDICTOR * len(varying) > 0:
        at = varying + 1
        scales = np.sqrt(within.diagonal()[at])
        correlations = within[np.ix_(at, at)] / np.outer(scales, scales)
        slopes[varying] = np.linalg.lstsq(correlations, within[at, 0] / scales, rcond=1e-9)[0] / scales
    return slopes


def residual_squares(squares: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """From the third result of `centred`: each cell's sum of squares of what the slopes leave unexplained."""
    contrast = np.r_[1, -slopes]
    return np.maximum(squares @ contrast @ contrast, 0)
