"""Which figures about groups of users may be shown, so that none tells of a few people, not even by subtraction."""

import numpy as np

from gum_dask.report.campaigns import MIN_PEOPLE


def are_few(counts: np.ndarray) -> np.ndarray:
    return (counts > 0) & (counts < MIN_PEOPLE)


def shown_means(counts: np.ndarray) -> tuple[np.ndarray, bool]:
    """Which groups' means may be shown, and whether everyone's may.

    `counts` is (groups, kinds): how many users of each kind a mean rests on. No kind may be rare. Everyone's mean, less
    those that are shown, is the mean of the other groups together, so the same must hold for them.

    >>> shown_means(np.array([[40], [3]]))
    (array([ True, False]), False)
    """
    is_shown = (counts.sum(axis=1) > 0) & ~are_few(counts).any(axis=1)
    return is_shown, bool(counts.any() and not are_few(counts[~is_shown].sum(axis=0)).any())


def shown_shares(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which shares may be shown: (groups, values) for the groups, and (values,) for everyone.

    `counts` is (groups, values + 1). Its last column counts the users with any other value, and is never shown.
    """
    is_small = counts.sum(axis=1) < MIN_PEOPLE
    is_hidden = are_few(counts) | is_small[:, None]
    is_hidden[:, -1] = True
    for row in np.flatnonzero(are_few((counts * is_hidden).sum(axis=1)) & ~is_small):
        # A group's shares add up to 1, so the few would be what is left over. The next rarest value hides them.
        is_hidden[row, np.where(is_hidden[row] | (counts[row] == 0), np.inf, counts[row]).argmin()] = True
    hidden = counts * is_hidden
    return ~is_hidden[:, :-1], _shown_totals(np.vstack([hidden[~is_small], hidden[is_small].sum(axis=0)]))[:-1]


def _shown_totals(hidden: np.ndarray) -> np.ndarray:
    """For which columns the total may be shown. `hidden` has the counts that are not shown, and 0 elsewhere.

    Each known total of a row or a column is an equation, and adding and subtracting them isolates the hidden counts
    between some rows and columns and all the others. Starting from the columns without a total, a row or column is
    safe once it shares enough people with those that are safe already: any such division then crosses that many.
    """
    is_shown = np.arange(hidden.shape[1]) < hidden.shape[1] - 1
    if are_few(hidden.sum(axis=1)).any():
        return np.zeros_like(is_shown)
    is_safe = ~is_shown | ~hidden.any(axis=0)
    while not is_safe.all():
        safe_rows = hidden[:, is_safe].sum(axis=1) >= MIN_PEOPLE
        if (newly_safe := ~is_safe & (hidden[safe_rows].sum(axis=0) >= MIN_PEOPLE)).any():
            is_safe |= newly_safe
        else:
            column = np.where(is_safe, -1, hidden.sum(axis=0)).argmax()
            is_safe[column], is_shown[column] = True, False
    return is_shown
