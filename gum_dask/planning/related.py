"""The job of `related`: for each item, the items that go with it, from a log or from factors."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gum_dask import __version__
from gum_dask.blocks import Blocks, literal, task
from gum_dask.io.factors import holds_embeddings, is_whole_model, open_factors
from gum_dask.io.folder import Folder, Location
from gum_dask.io.matching import match_titles
from gum_dask.io.result_tables import write_part
from gum_dask.io.results import Job, recorded, save
from gum_dask.io.sql.writing import OutTable
from gum_dask.matrix.block import Block, csr_from_parts
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.base import interactions_of
from gum_dask.models.factors import Factors, even_spans, rows_per_block
from gum_dask.models.neighbours.baskets import Baskets, SharedBaskets
from gum_dask.models.neighbours.related import Others, most_related
from gum_dask.options import FactorOptions, OutputOptions, ReadOptions, RelatedOptions
from gum_dask.planning.matching import Matcher
from gum_dask.planning.plan import Plan
from gum_dask.records import RelatedRecord
from gum_dask.rules.items import ItemRules
from gum_dask.rules.users import UserRules
from gum_dask.topk.basis import unit_rows
from gum_dask.topk.caps import capped
from gum_dask.topk.exact import fetch_lists
from gum_dask.topk.lists import TopK
from gum_dask.topk.queries import BASIS_SAMPLE, QueryBlock
from gum_dask.topk.searches import exact_search, suits_one_product
from gum_dask.trace import tracing, warn

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class RelatedItems:
    record: RelatedRecord
    ids: pa.Array
    titles: pa.Array | None
    lists: TopK  # a row for each item

    def table(self, layout: str = "long") -> pa.Table:
        """An item without any related one has no row."""
        items, scores, counts = self.lists.items, self.lists.scores, self.lists.counts
        if layout == "long":
            rows, places = np.nonzero(items >= 0)
            columns = {"item": self.ids.take(rows), "rank": (places + 1).astype(np.int32)}
            columns |= {"related": self.ids.take(items[rows, places]), "score": scores[rows, places]}
            return pa.table(columns | self._named(name=rows, related_name=items[rows, places]))
        rows = np.flatnonzero(counts)
        columns = {"item": self.ids.take(rows), **self._named(name=rows)}
        if layout == "lists":
            as_lists = partial(pa.ListArray.from_arrays, np.r_[0, counts[rows].cumsum()])
            related = {"related": self.ids.take(items[items >= 0]), **self._named(related_names=items[items >= 0])}
            lists = related | {"scores": scores[items >= 0]}
            return pa.table(columns | {name: as_lists(values) for name, values in lists.items()})
        for place, own in enumerate(items[rows].T, 1):
            at = pa.array(own, mask=own < 0)
            columns |= {f"related_{place}": self.ids.take(at), **self._named(**{f"name_{place}": at})}
        return pa.table(columns)

    def _named(self, **positions: Any) -> dict[str, pa.Array]:
        return {} if self.titles is None else {name: self.titles.take(at) for name, at in positions.items()}

    def save(self, out: Location, saving: OutputOptions) -> None:
        def write(folder: Folder) -> RelatedRecord:
            write_part(folder, f"related/part-00000.{saving.out_format}", rows)
            return {**self.record, "out_layout": saving.out_layout}

        rows, table = self.table(saving.out_layout), OutTable.for_result(saving, self.record)
        job = Job.of("related", self.record, out_format=saving.out_format, out_layout=saving.out_layout)
        save(job, out, write, table.replacing(lambda: [rows]) if table else None)


def find_related(source: Any, options: RelatedOptions, reading: ReadOptions) -> RelatedItems:
    with tracing() as trace:
        plan, data = _opened(source[0] if isinstance(source, list) and len(source) == 1 else source, options, reading)
        (rules, _), items = Matcher(plan.rules, data.source, data).item_rules(), data.source
        titles = None if plan.rules.names is None else match_titles(plan.rules.names, items.item_axis)
        top = max(min(options.top, items.shape[1] - 1), 1)
        lists = _by_factors(items, rules, top) if isinstance(items, Factors) else _by_users(data, rules, top)
    record: RelatedRecord = {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "n_users": items.shape[0],
        "n_items": items.shape[1],
        "top": options.top,
        "source": "factors" if isinstance(items, Factors) else "users",
        "n_related": int(lists.counts.sum()),
        "n_without_list": int(np.count_nonzero(lists.counts == 0)),
        "options": recorded(plan.options.given),
        "input": items.source,
        "reading": items.reading,
        "dropped_rows": items.dropped,
        "side_inputs": trace.side_inputs,
        "warnings": trace.warnings,
    }
    names = None if titles is None else pa.array(map(titles.get, range(items.shape[1])), pa.string())
    return RelatedItems(record, pa.array(items.item_ids), names, lists)


def _opened(source: Any, options: RelatedOptions, reading: ReadOptions) -> tuple[Plan[RelatedOptions], Dataset]:
    named = reading.changed(**{name: options.given[name] for name in ("user_ids", "item_ids") if name in options.given})
    if is_whole_model(source):
        return Plan(options, named).open(source)
    if not holds_embeddings(source):
        plan, data = Plan(options, replace(named, counts_events=True, keeps_returns=True)).open(source)
        if reading.given or not _is_full_of_fractions(interactions_of(data)):
            return plan, data
        warn(
            "Every cell holds a fraction, so each row was taken as an item's embedding. "
            "If the rows are users, give --transform positive."
        )
    factors = open_factors(source, FactorOptions(item_factors=source, item_ids=options.item_ids))
    return Plan(options, reading).open(factors)


def _is_full_of_fractions(matrix: Matrix) -> bool:
    return (
        matrix.nnz >= 0.98 * matrix.shape[0] * matrix.shape[1]
        and matrix.blocks.map(_count_fractions).sum() > 0.9 * matrix.nnz
    )


def _count_fractions(block: Block) -> int:
    return int(np.count_nonzero(block.values.data % 0.5))


@dataclass(frozen=True, eq=False)
class _SomeItems(UserRules):
    """They stand where a search has its users."""

    positions: np.ndarray


@dataclass(frozen=True, eq=False)
class _CommonUsers:
    baskets: Baskets
    others: Others

    def lists(self, items: _SomeItems, top: int, out: TopK | None = None) -> TopK:
        full = np.empty((len(items.positions), 0)) if items.full is None else items.full
        found, scores = most_related(items.positions, self.baskets, self.others, full, top)
        is_set = found >= 0
        return TopK(found, np.where(is_set, scores, np.float32("nan")), is_set.sum(axis=1), np.zeros(len(found), bool))


def _by_users(data: Dataset, rules: ItemRules, top: int) -> TopK:
    shared = SharedBaskets.of(interactions_of(data), seed=0)
    scales = (
        rules.sold_in() * (1 if rules.weights is None else rules.weights) / np.sqrt(np.maximum(shared.item_sizes, 1))
    )
    categories = np.asarray([] if rules.categories is None else rules.categories, np.int32)
    others = Others(shared.item_sizes.astype(np.float32), scales.astype(np.float32), categories)
    search = task(capped, task(_CommonUsers, shared.baskets, literal(others)), literal(rules, "rules"))
    runs = shared.runs()
    return fetch_lists(search, runs.map(_SomeItems), list(map(len, runs.compute())), top, np.float32)


def _by_factors(factors: Factors, rules: ItemRules, top: int) -> TopK:
    """An item whose factors are all zero is related to none."""
    vectors, n_items = unit_rows(factors.item_factors).astype(factors.item_factors.dtype), factors.shape[1]
    is_known, items = np.asarray(vectors.any(axis=1)), literal(vectors, "item-factors")
    typical = literal(vectors[:: -(-n_items // BASIS_SAMPLE)].copy())
    rules = replace(rules, allowed=rules.sold_in() & is_known)
    search = exact_search(items, typical, rules, direct=suits_one_product(n_items, n_items))
    spans = even_spans(n_items, rows_per_block(n_items, vectors.size))
    blocks = Blocks.of(spans).map(_as_queries, items)
    lists = fetch_lists(search, blocks, [stop - start for start, stop in spans], top, vectors.dtype)
    return lists.without(~is_known)


def _as_queries(span: tuple[int, int], vectors: np.ndarray) -> QueryBlock:
    own = np.arange(*span)
    itself = csr_from_parts(np.ones(len(own), bool), own, np.arange(len(own) + 1), len(vectors))
    return QueryBlock(vectors[own], seen=itself)
