"""The one shuffle: every part gives a shard to every span. On a cluster, Dask's peer-to-peer shuffle carries them."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import dask
import pyarrow as pa

from gum_dask.blocks.collection import Blocks
from gum_dask.blocks.partitions import FULL_BLOCK_BYTES, present_workers
from gum_dask.blocks.scheduling import current_client
from gum_dask.blocks.sources import Partitions
from gum_dask.blocks.tasks import literal, task

if TYPE_CHECKING:
    import pandas as pd

# Up to so many bytes, it is quicker for each worker to fetch all parts than to set a shuffle up.
MAX_COPIED_BYTES = 2**26
Function = Callable[..., Any]


def shuffle(parts: Blocks[Any], cut: Function, join: Function, spans: Sequence[Any], n_bytes: int) -> Blocks[Any]:
    """For each span, `join([cut(part, span) for part in parts], span)`. The parts hold about `n_bytes` in all.

    Compute the result once, and all of it together.
    """
    span_bytes = n_bytes // len(spans) + 1
    if current_client() is None or n_bytes <= MAX_COPIED_BYTES or len(parts) == 1 or len(spans) == 1:
        return Blocks.of(spans, span_bytes).map(_cut_and_join, parts.to_list(), cut, join)
    return _peer_to_peer(parts.with_block_bytes(3 * n_bytes // len(parts) + 1), cut, join, spans, n_bytes)


def _cut_and_join(span: Any, parts: list[Any], cut: Function, join: Function) -> Any:
    return join([cut(part, span) for part in parts], span)


def _peer_to_peer(parts: Blocks[Any], cut: Function, join: Function, spans: Sequence[Any], n_bytes: int) -> Blocks[Any]:
    """Dask shuffles the rows of a table. Here a row holds the shards of one partition for one run of spans."""
    import dask.dataframe as dd

    span_bytes = n_bytes // len(spans) + 1
    n_runs = len(present_workers().edges(len(spans), span_bytes)) - 1
    n_runs = min(max(n_runs, n_bytes // FULL_BLOCK_BYTES), len(spans))
    edges = tuple(len(spans) * at // n_runs for at in range(n_runs + 1))
    runs = [list(spans[start:stop]) for start, stop in pairwise(edges)]
    tables = parts.map_partitions(partial(_shards, cut, runs))
    with dask.config.set({"dataframe.convert-string": False}):
        sent = dd.from_delayed(tables, meta=_shards(cut, [], iter(()), 0), verify_meta=False)
        # The last division is both the start and the end of the last partition.
        received = sent.set_index("run", divisions=[*range(n_runs), n_runs - 1], shuffle_method="p2p").to_delayed()
    lists = [task(_joined, join, table, literal(run, "spans")) for table, run in zip(received, runs, strict=True)]
    return Blocks(Partitions(lists, edges), len(spans), "shuffle", span_bytes)


def _shards(cut: Function, runs: list[list[Any]], parts: Iterator[Any], sender: int) -> "pd.DataFrame":
    import pandas as pd

    own, contents, sizes = list(parts), [], []
    for run in runs:
        pickled = pickle.dumps([[cut(part, span) for part in own] for span in run], protocol=5)
        contents.append(pa.compress(pickled, "lz4", asbytes=True))  # Dask copies a shard about five times
        sizes.append(len(pickled))
    numbers = pd.DataFrame({"run": range(len(runs)), "sender": sender, "n_bytes": sizes}, dtype="int64")
    return numbers.assign(content=pd.Series(contents, dtype=object))


def _joined(join: Function, shards: "pd.DataFrame", spans: list[Any]) -> list[Any]:
    shards = shards.sort_values("sender")
    packed = zip(shards["content"], shards["n_bytes"], strict=True)
    contents = [pickle.loads(pa.decompress(content, n_bytes, "lz4")) for content, n_bytes in packed]
    return [join([each for content in contents for each in content[at]], span) for at, span in enumerate(spans)]
