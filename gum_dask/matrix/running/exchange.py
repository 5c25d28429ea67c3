"""The one shuffle: every part gives a cut to every span. On a cluster, Dask's peer-to-peer shuffle carries the cuts."""

import pickle
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from operator import call, itemgetter
from typing import TYPE_CHECKING, Any

import dask
import pyarrow as pa
from dask.delayed import Delayed

from gum_dask.matrix.running.calls import Part
from gum_dask.matrix.running.crew import FULL_BLOCK_BYTES, Lane, current_client, present_crew
from gum_dask.matrix.running.packing import packed
from gum_dask.matrix.running.passes import node, task

if TYPE_CHECKING:
    import pandas as pd

# Up to so many bytes, it is quicker for each worker to fetch all parts than to set a shuffle up.
MOST_COPIED_BYTES = 2**26
Function = Callable[..., Any]


def exchange(
    cut: Function,
    join: Function,
    parts: list[Delayed],
    spans: Sequence[Any],
    n_bytes: int,
    prepare: Delayed | None = None,
) -> list[Delayed]:
    """For each span, `join([cut(part, span) for part in parts], span)`. The parts hold about `n_bytes` in all.

    `prepare` gives a function that each part goes through first. As a task of its own, its result would be kept and
    spilled beside the part. Compute the results once, and all together.
    """
    if current_client() is not None and n_bytes > MOST_COPIED_BYTES and len(parts) > 1 and len(spans) > 1:
        return _peer_to_peer(cut, join, parts, spans, n_bytes, prepare)
    if prepare is not None:
        parts = [task(call, prepare, part) for part in parts]
    span_bytes = n_bytes // len(spans) + 1
    return [task(_cut_and_join, cut, join, parts, node(span, "span"), n_bytes=span_bytes) for span in spans]


def _cut_and_join(cut: Function, join: Function, parts: list[Any], span: Any) -> Any:
    return join([cut(part, span) for part in parts], span)


def _peer_to_peer(
    cut: Function, join: Function, parts: list[Delayed], spans: Sequence[Any], n_bytes: int, prepare: Delayed | None
) -> list[Delayed]:
    """Dask shuffles the rows of a table. Here a row is a parcel: the cuts of some parts for one run of spans."""
    import dask.dataframe as dd

    span_bytes = n_bytes // len(spans) + 1
    n_runs = min(max(present_crew().count_bundles(len(spans), span_bytes), n_bytes // FULL_BLOCK_BYTES), len(spans))
    runs = [list(spans[start:stop]) for start, stop in pairwise(len(spans) * at // n_runs for at in range(n_runs + 1))]
    shared = node(runs, "spans")
    parcels = [
        task(_parcels, cut, some, sender, shared, prepare, n_bytes=3 * n_bytes // len(parts) + 1)  # copied twice
        for sender, some in enumerate(_by_bundle(parts))
    ]
    with dask.config.set({"dataframe.convert-string": False}):
        sent = dd.from_delayed(packed([parcels])[0], meta=_parcels(cut, [], 0, [], None), verify_meta=False)
        # The last division is both the start and the end of the last partition.
        divisions = [*range(n_runs), n_runs - 1]
        received = sent.set_index("run", divisions=divisions, shuffle_method="p2p").to_delayed()
    bundles = [task(_joined, join, table, shared, number) for number, table in enumerate(received)]
    return [
        Part(bundle, at, Lane(number, n_runs, has_home=False), span_bytes)
        for number, bundle in enumerate(bundles)
        for at in range(len(runs[number]))
    ]


def _by_bundle(parts: list[Delayed]) -> list[list[Delayed]]:
    """The runs of parts that one task would make."""
    tasks = [each.bundle.key if isinstance(each, Part) else each.key for each in packed([parts])[0]]
    return [[part for _, part in run] for _, run in groupby(zip(tasks, parts, strict=True), itemgetter(0))]


def _parcels(
    cut: Function, parts: list[Any], sender: int, runs: list[list[Any]], prepare: Function | None
) -> "pd.DataFrame":
    import pandas as pd

    if prepare is not None:
        parts = list(map(prepare, parts))
    contents, sizes = [], []
    for run in runs:
        pickled = pickle.dumps([[cut(part, span) for part in parts] for span in run], protocol=5)
        contents.append(pa.compress(pickled, "lz4", asbytes=True))  # Dask copies a parcel about five times
        sizes.append(len(pickled))
    numbers = pd.DataFrame({"run": range(len(runs)), "sender": sender, "n_bytes": sizes}, dtype="int64")
    return numbers.assign(content=pd.Series(contents, dtype=object))


def _joined(join: Function, parcels: "pd.DataFrame", runs: list[list[Any]], number: int) -> list[Any]:
    parcels = parcels.sort_values("sender")
    packed_cuts = zip(parcels["content"], parcels["n_bytes"], strict=True)
    contents = [pickle.loads(pa.decompress(content, n_bytes, "lz4")) for content, n_bytes in packed_cuts]
    return [join([each for content in contents for each in content[at]], span) for at, span in enumerate(runs[number])]
