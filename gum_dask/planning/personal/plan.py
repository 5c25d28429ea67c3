"""The plan of personal lists: each user's own best items."""

import time
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask import __version__
from gum_dask.blocks import literal
from gum_dask.blocks.memory import FEW_USERS, fits_in_memory
from gum_dask.errors import InputError
from gum_dask.io.factors import digest, is_whole_model, open_factors
from gum_dask.io.layouts.reading import ROW_COUNTS
from gum_dask.io.plan_folder import BESTSELLER_PAIRS, SavedPlan
from gum_dask.io.recommendation_folder import FORMAT_VERSION
from gum_dask.io.results import recorded
from gum_dask.io.side_content import SideFile
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.events import as_date
from gum_dask.matrix.mailing import Mailing
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.selection import count_users, most_used, select_items
from gum_dask.models.base import Scorer
from gum_dask.models.factors import Factors
from gum_dask.models.stored import FactorScorer
from gum_dask.options import ITEM_LISTS, CantorOptions, ReadOptions, RecommendOptions
from gum_dask.planning.control_seed import control_seed
from gum_dask.planning.matching import Matcher
from gum_dask.planning.money import has_cost
from gum_dask.planning.pairs import identity_of
from gum_dask.planning.personal.allocation import BYTES_PER_ITEM, Sources, allocate
from gum_dask.planning.personal.health import Diagnostics
from gum_dask.planning.personal.newcomers import fallback_popularity, with_newcomers
from gum_dask.planning.personal.result import DeferredSearch, StoredLists, earlier_lists
from gum_dask.planning.personal.totals import (
    bound_covers_all_items,
    campaign_keys,
    expected_hits,
    mailed_keys,
    offered_item_table,
    utility_keys,
    warn_of_short_lists,
)
from gum_dask.planning.plan import Plan
from gum_dask.planning.side_inputs import PAIR_OPTIONS
from gum_dask.records import BacktestRecord, Json, RecommendationsRecord
from gum_dask.rules.rules import Rules
from gum_dask.spelling import flag
from gum_dask.topk.choice import Choice
from gum_dask.topk.searches import PreparedSearch, prepare_search
from gum_dask.trace import Trace

# A block's lists hold at most about this many items.
MAX_BLOCK_ITEMS = 2**22
# Up to this `top`, arrays and wide tables have that many columns. Beyond it, they end with the longest list.
MAX_PADDED_TOP = 1000
KEPT_BESTSELLERS = 500
_ID_LISTS = ("only_users", "exclude_users", *ITEM_LISTS)
# The record has these under `input`, or not at all.
_NOT_AMONG_OPTIONS = {
    *(*PAIR_OPTIONS, *_ID_LISTS, "item_factors", "user_ids", "item_ids", "id_column", "features_column"),
    *("previous", "seed"),
}


@dataclass(frozen=True, eq=False)
class PersonalPlan(Plan[RecommendOptions]):
    @property
    def takes_factors(self) -> bool:
        """Whether the input is a model's factors, and not a log or a table of scores."""
        return not (self.options.scores or self.chosen_model().learns_from_events)

    def open(self, source: Any, may_cut: bool = False) -> tuple[Self, Dataset]:
        """With factors, the input options describe the tables of pairs. Else they describe the main input."""
        options, reading = self.options, self.reading
        if self.takes_factors and options.item_factors is None and not is_whole_model(source):
            return replace(self, options=RecommendOptions.of(**options.given, model="auto")).open(source, may_cut)
        if self.takes_factors:
            if options.new_users is None:
                reading.refuse(["transform"], "--exclude-pairs, where any stored value excludes its pair")
            unused = sorted(reading.given.keys() - {"side_encoding"})
            if unused and not options.given.keys() & set(PAIR_OPTIONS):
                raise InputError(f"{flag(unused[0])} says how to read --exclude-pairs, which is not given.")
            data = Dataset(open_factors(source, options, reading.side_encoding))
            return self.with_side_files(data, reading), data
        reading = reading.changed(
            **{name: options.given[name] for name in ("user_ids", "item_ids") if name in options.given}
        )
        plan = replace(self, reading=reading)
        if options.model is not None:
            # A dislike or a return says that the user has had the item, with dates as without.
            plan = replace(plan, options=options.changed(new_items=True), reading=replace(reading, keeps_returns=True))
        plan, data = Plan.open(plan, source, may_cut)
        if options.model is not None:
            _require_something_to_list(data)
        if options.scores and isinstance(data.source, Factors):
            raise InputError("--scores is for a table or a matrix of scores, but the input is factors. Leave it out.")
        if options.scores and data.source.value_name == ROW_COUNTS:
            raise InputError("--scores needs a column of scores, and the input has none. Name it with --value-column.")
        return plan, data

    def run(self, data: Dataset, trace: Trace | None = None, test: BacktestRecord | None = None) -> StoredLists:
        """`trace` has what was met since the call began, and `test` is this plan's own backtest."""
        options, trace = self.options, trace or Trace()
        scorer = _in_small_blocks(with_newcomers(self.fit(data), self.rules, data), options.top)
        rules = self.match(scorer, data)
        if options.top > MAX_PADDED_TOP:
            options = options.changed(top=_useful_top(options, scorer, rules))
            self = replace(self, options=options)  # the plan that the result keeps
        search = prepare_search(scorer, rules, options, fallback_popularity(scorer, self.rules, data))
        users, item_ids = rules.users, scorer.source.item_ids
        seed = control_seed(options.seed, data, rules, item_ids, self.lead_time)
        n_known = users.count_before(data.source.shape[0], scorer.source.first_rows)
        sources, size = Sources(n_known, options.fallback is not None), min(options.top, len(item_ids))
        assignments, facts = allocate(search, rules, item_ids, size, seed, sources, has_cost(options))
        saved = SavedPlan() if self.is_replay else self._with_bestseller_pairs(self.as_saved(data, scorer.source), data)
        record = self._record(data, scorer, rules, search, facts.approximation or search.choice, saved, trace)
        has_limits = rules.totals.offers is not None or rules.totals.max_users is not None
        sums_scores = has_limits or scorer.gives_chances
        diagnostics = Diagnostics(options.top, users.size, len(item_ids), record["n_allowed_items"], sums_scores)
        counts = item_table = None
        if has_limits:
            counts = diagnostics.counts(assignments, users.block_rows).sum()
            item_table = offered_item_table(facts, counts, rules, item_ids)
            covers_all = bound_covers_all_items(scorer, search.candidates, rules, options)
            record = {**record, **utility_keys(facts, counts, item_table, covers_all)}
            if rules.totals.offers is not None:
                warn_of_short_lists(counts)
        record = {
            **record,
            **mailed_keys(facts, counts, rules),
            "warnings": trace.warnings,
            "preparation_seconds": round(time.perf_counter() - trace.started, 4),
        }
        candidates = np.arange(0) if search.candidates is None else search.candidates
        lists = StoredLists(
            record=record if test is None else {**record, "backtest": test},
            assignments=assignments,
            id_blocks=search.queries.id_blocks,
            block_rows=users.block_rows,
            score_type=search.queries.score_type,
            catalogue=_catalogue(scorer, rules),
            side_files=saved.side_files,
            diagnostics=diagnostics,
            counts=counts,
            ids_can_change=scorer.source.has_user_ids and not scorer.source.in_memory,
            deferred=DeferredSearch(search.queries, search.choice.search, sources) if facts.is_deferred else None,
            worth=facts.worth if self.is_replay else None,
            item_table=item_table,
            reasons=None if self.is_replay else scorer.reasons(candidates),
            previous=None if options.previous is None else earlier_lists(options.previous),
        )
        if scorer.source.in_memory or users.size <= FEW_USERS:
            lists.materialize()  # A later change to the caller's arrays must not alter them.
        if not self.is_replay:
            lists.record.update(campaign_keys(lists, rules, data, options))
        return lists

    def _with_bestseller_pairs(self, saved: SavedPlan, data: Dataset) -> SavedPlan:
        """Test pairs without dates do not hold the past. From these, `evaluate` can still make the baseline."""
        if self.options.model is None or data.is_dated or not isinstance(matrix := data.source, Matrix):
            return saved
        allowed = Matcher(self.rules, matrix, data).allowed_items()
        wanted = np.ones(matrix.shape[1], bool) if allowed is None else allowed
        kept = select_items(matrix, most_used(count_users(matrix), wanted, KEPT_BESTSELLERS + self.options.top))
        kept = replace(kept, blocks=kept.blocks.materialize(kept.shape[0]), events=None)
        side = SideFile("as in the saved plan", matrices=(kept,), is_reused=True)
        return replace(saved, side_files={**saved.side_files, BESTSELLER_PAIRS: side})

    def mailing(self, data: Dataset) -> Mailing:
        lists, scorer = self.run(data), self.fit(data)
        if not scorer.gives_chances:
            return lists.mailing()
        lists.materialize()  # They are read twice: here, and when they are scored.
        weights = Matcher(self.rules, scorer.source, data).item_rules()[0].weights
        hits = lists.assignments.map(expected_hits, literal(weights)).sum()
        return replace(lists.mailing(), estimated_hits=float(hits))

    def log_reading(self, data: Dataset) -> Json:
        """Factors know how their training data were read. A table of scores says nothing of any log."""
        if isinstance(data.source, Factors):
            settings = data.source.settings
            return {
                name: settings[name] for name in ReadOptions.declared if name in settings and name not in ITEM_LISTS
            }
        return {} if self.options.scores else super().log_reading(data)

    def _record(
        self,
        data: Dataset,
        scorer: Scorer,
        rules: Rules,
        search: PreparedSearch,
        choice: Choice,
        saved: SavedPlan,
        trace: Trace,
    ) -> RecommendationsRecord:
        options, source, sides = self.options, scorer.source, self.side_files
        inputs = {name: identity_of(sides[name]) for name in PAIR_OPTIONS if name in sides}
        inputs |= {name: digest(sides[name].ids) for name in _ID_LISTS if name in sides}
        record: RecommendationsRecord = {
            "format_version": FORMAT_VERSION,
            "package_version": __version__,
            "method": options.method,
            "path": choice.path,
            "path_settings": choice.chosen,
            "n_users": rules.users.size,
            "n_items": source.shape[1],
            "n_allowed_items": int(np.count_nonzero(rules.items.sold_in())),
            "has_user_ids": source.has_user_ids,
            "has_item_ids": source.has_item_ids,
            "has_sources": options.new_users is not None or options.fallback is not None,
            "top": options.top,
            "n_recommendations": None,
            "health": None,
            "exact": choice.exact,
            "precision": choice.precision if scorer.is_exact else None,
            "precision_at": choice.precision_at,
            "measured_users": choice.measured_users,
            "inference_seconds": None,
            "unknown_ids": rules.unknown_ids,
            "options": self._used_options(scorer),
            "seed": options.seed,
            "input": data.source.source | inputs,
            "plan": saved.record(),
            "side_inputs": trace.side_inputs,
            "warnings": trace.warnings,
        }
        if choice.measured_users:
            record["precision_of_worst_tenth"] = choice.worst_tenth
        if scorer.factors is None or options.model is not None:
            record.update({"reading": data.source.reading, "dropped_rows": data.source.dropped})
        record.update(scorer.record(search.candidates))  # type: ignore[typeddict-item]
        fed = [side.last_event for side in (options.new_users, options.fallback) if side is not None]
        if moments := [moment for moment in fed if moment is not None]:
            record["plan"]["last_side_event"] = as_date(max(moments))
        return record

    def _used_options(self, scorer: Scorer) -> Json:
        options = self.options
        always = ["top", "exclude_self"]
        if scorer.factors is not None:
            always += ["method", "precision", "metric", *(CantorOptions.declared if options.method == "cantor" else ())]
        elif scorer.gives_chances:
            always.append("new_items")
        given = {name: value for name, value in options.given.items() if name not in _NOT_AMONG_OPTIONS}
        used = recorded({name: value for name, value in given.items() if value is not False})
        return used | {name: getattr(options, name) for name in always}


def _require_something_to_list(data: Dataset) -> None:
    if isinstance(matrix := data.source, Factors):
        raise InputError("--model learns from a log or a matrix, but the input is factors. Leave it out.")
    if isinstance(matrix, Matrix) and matrix.shape[0] > 1 and matrix.nnz == matrix.shape[0] * matrix.shape[1]:
        raise InputError(
            "Every user has a value for every item, so no item is new to anybody. If these are scores, give --scores. "
            "If a 0 means that they lack it, give --layout ticks. If this is one side of a model, give both user "
            "and item factors."
        )


def _in_small_blocks(scorer: Scorer, top: int) -> Scorer:
    if scorer.factors is None:
        return scorer
    max_rows = max(MAX_BLOCK_ITEMS // min(top, scorer.factors.shape[1]), 1)
    return FactorScorer.of(scorer.factors.cut(max_rows))


def _useful_top(options: RecommendOptions, scorer: Scorer, rules: Rules) -> int:
    """A huge `top` asks for whole rankings, and must not cost more than the longest of those."""
    top = min(options.top, scorer.source.shape[1])
    if rules.users.candidates is not None:
        top = min(top, rules.users.candidates.map(_longest_row).reduce(max))
    if scorer.stored is not None and options.fallback is None:
        top = min(top, scorer.stored.blocks.map(getattr, "values").map(_longest_row).reduce(max))
    if not fits_in_memory(n_bytes := BYTES_PER_ITEM * top * max(rules.users.block_rows)) and top > MAX_PADDED_TOP:
        raise InputError(
            f"--top is {options.top:,}, but lists of {top:,} items take {n_bytes / 1e9:,.1f} GB for one block of "
            "users, which is more than the memory allows. Lower it."
        )
    if (options.min_new_items or 0) > top:
        raise InputError(f"--min-new-items is {options.min_new_items:,}, but no list can be longer than {top:,}.")
    return max(top, 1)


def _longest_row(pairs: sparse.csr_array) -> int:
    return int(np.diff(pairs.indptr).max(initial=0))


def _catalogue(scorer: Scorer, rules: Rules) -> pa.Table:
    """Each item's id and, if they are given, its name."""
    ids = scorer.source.item_ids
    columns = {"item": pa.array(ids)}
    if rules.titles is not None:
        columns["name"] = pa.array(map(rules.titles.get, range(len(ids))), pa.string())
    return pa.table(columns)
