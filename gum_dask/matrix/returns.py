"""Returns: rows with a negative value. They count in revenue, but they are no purchases."""

from dataclasses import replace

from gum_dask.errors import InputError
from gum_dask.matrix.dated import log_of, remade
from gum_dask.matrix.matrix import Matrix
from gum_dask.trace import note

DROPPED = "Rows with a negative value"


def without_returns(matrix: Matrix) -> Matrix:
    """As if the log had never held them: they have no say in its users, its items or its last day."""
    if matrix.events is None or not matrix.events.extent.n_negative:
        return matrix
    log = log_of(matrix, "")
    if log.extent.n_negative == log.extent.n_events:
        raise InputError(
            f"Every row has a value below 0 in {log.value_name or 'the input'}, and such a row is a return, so the log "
            "has no purchase. Name another --value-column, or count every row by leaving it out with --drop-column."
        )
    note(f"{DROPPED} are no purchases, and are left out: {log.extent.n_negative:,}.")
    return remade(replace(log.purchases(), dropped=log.dropped | {DROPPED: log.extent.n_negative}))
