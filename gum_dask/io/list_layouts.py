"""The layouts `wide` and `lists`, which put each user's whole list on one row."""

import numpy as np
import pyarrow as pa


def with_lists(
    users: pa.Table, items: np.ndarray, catalogue: pa.Table, layout: str, scores: np.ndarray | None = None
) -> pa.Table:
    """`items` is (users, l): rows of `catalogue`, or -1 past a list's end. That has `item` and perhaps `name`."""
    is_listed, columns = items >= 0, dict[str, pa.Array]()
    starts = pa.array(np.r_[0, is_listed.sum(axis=1).cumsum()], pa.int32())
    for name, known in zip(catalogue.column_names, catalogue.combine_chunks().columns, strict=True):
        if layout == "wide":
            places = (pa.array(place, mask=place < 0) for place in items.T)
            columns |= {f"{name}_{rank}": known.take(place) for rank, place in enumerate(places, 1)}
        else:
            columns[f"{name}s"] = pa.ListArray.from_arrays(starts, known.chunk(0).take(items[is_listed]))
    if layout == "lists" and scores is not None:
        columns["scores"] = pa.ListArray.from_arrays(starts, scores[is_listed])
    return pa.table(dict(zip(users.column_names, users.columns, strict=True)) | columns)
