"""The plan of personal lists: each user's own best items."""

import time
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask import __version__
from gum_dask.api.recommendations import ListSource, Recommendations
from gum_dask.blocks import compute, task
from gum_dask.blocks.memory import fits_in_memory
from gum_dask.errors import InputError
from gum_dask.io.factors import digest, open_factors
from gum_dask.io.layouts.reading import ROW_COUNTS
from gum_dask.io.plan_folder import SavedPlan
from gum_dask.io.recommendation_folder import FORMAT_VERSION
from gum_dask.io.results import recorded
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.events import as_date
from gum_dask.matrix.offers import Offers
from gum_dask.models.base import Scorer
from gum_dask.models.factors import Factors
from gum_dask.models.stored import FactorScorer
from gum_dask.options import ITEM_LISTS, CantorOptions, ReadOptions, RecommendOptions
from gum_dask.planning.control_seed import control_seed
from gum_dask.planning.matching import Matcher
from gum_dask.planning.pairs import identity_of
from gum_dask.planning.personal.allocation import allocate
from gum_dask.planning.personal.health import Examiner, earlier_lists
from gum_dask.planning.personal.newcomers import fallback_popularity, with_newcomers
from gum_dask.planning.personal.totals import describe_totals, expected_hits
from gum_dask.planning.plan import Plan, for_forecast
from gum_dask.planning.side_inputs import PAIR_OPTIONS
from gum_dask.records import BacktestRecord, Json, RecommendationsRecord
from gum_dask.rules.rules import Rules
from gum_dask.spelling import flag
from gum_dask.topk.choice import Choice
from gum_dask.topk.searches import Prepared, prepare_search
from gum_dask.trace import Trace

# A block's lists hold at most about this many items.
MOST_BLOCK_ITEMS = 2**22
# Up to this `top`, arrays and wide tables have that many columns. Beyond it, they end with the longest list.
MAX_PADDED_TOP = 1000
_ID_LISTS = ("only_users", "exclude_users", *ITEM_LISTS)
# The record has these under `input`, or not at all.
_NOT_AMONG_OPTIONS = {
    *(*PAIR_OPTIONS, *_ID_LISTS, "item_factors", "user_ids", "item_ids", "id_column", "features_column"),
    *("previous", "seed"),
}


@dataclass(frozen=True, eq=False)
class PersonalPlan(Plan[RecommendOptions]):
    def open(self, source: Any, may_cut: bool = False) -> tuple[Self, Dataset]:
        """With factors, the input options describe the tables of pairs. Else they describe the main input."""
        options, reading = self.options, self.reading
        if options.takes_factors:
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
        plan = replace(self, reading=reading if options.scores else for_forecast(reading))
        plan, data = Plan.open(plan, source, may_cut)
        if options.scores and isinstance(data.source, Factors):
            raise InputError("--scores is for a table or a matrix of scores, but the input is factors. Leave it out.")
        if options.scores and data.source.value_name == ROW_COUNTS:
            raise InputError("--scores needs a column of scores, and the input has none. Name it with --value-column.")
        return plan, data

    def run(self, data: Dataset, trace: Trace | None = None, test: BacktestRecord | None = None) -> Recommendations:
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
        has_cost = options.cost_per_user is not None
        allocation = allocate(search, rules, item_ids, min(options.top, len(item_ids)), seed, has_cost)
        saved = SavedPlan() if self.is_replay else self.as_saved(data, scorer.source)
        record = self._record(scorer, rules, search, allocation.approximation or search.choice, saved, trace)
        candidates = search.candidates
        item_table = describe_totals(record, allocation, rules, scorer, candidates, options)
        record.update(
            {"warnings": trace.warnings, "preparation_seconds": round(time.perf_counter() - trace.started, 4)}
        )
        if test is not None:
            record["backtest"] = test
        examiner = Examiner(
            top=options.top,
            n_users=users.size,
            n_allowed=record["n_allowed_items"],
            n_known=users.count_before(data.source.shape[0], scorer.source.first_rows),
            names_sources=record["has_sources"],
            has_fallback=options.fallback is not None,
            is_forecast=options.forecast is not None,
            n_without_list=record.get("n_without_list", 0),
        )
        lists = ListSource(
            allocation.queries,
            allocation.search,
            allocation.control and allocation.control.marks,
            is_in_memory=scorer.source.in_memory,
            has_user_ids=scorer.source.has_user_ids,
            selected=allocation.selected,
            worth=allocation.worth if self.is_replay else None,
            item_table=item_table,
            reasons=None if self.is_replay else scorer.reasons(np.arange(0) if candidates is None else candidates),
        )
        previous = None if options.previous is None else earlier_lists(options.previous)
        return Recommendations(record, lists, _catalogue(scorer, rules), examiner, saved.side_files, previous)

    def offers(self, data: Dataset) -> Offers:
        lists = self.run(data)
        if "forecast" not in lists._record:
            return lists._offers()
        scorer = self.fit(data)
        weights = Matcher(self.rules, scorer.source, data).item_rules()[0].weights
        return replace(lists._offers(), estimated_hits=expected_hits(lists._sent(), weights, self.options))

    def log_reading(self, data: Dataset) -> Json:
        """Factors know how their training data were read. A table of scores says nothing of any log."""
        if isinstance(data.source, Factors):
            settings = data.source.settings
            return {
                name: settings[name] for name in ReadOptions.declared if name in settings and name not in ITEM_LISTS
            }
        return {} if self.options.scores else super().log_reading(data)

    def _record(
        self, scorer: Scorer, rules: Rules, search: Prepared, choice: Choice, saved: SavedPlan, trace: Trace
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
            "options": self._used_options(),
            "seed": options.seed,
            "input": source.source | inputs,
            "plan": saved.record(),
            "side_inputs": trace.side_inputs,
            "warnings": trace.warnings,
        }
        if choice.measured_users:
            record["precision_of_worst_tenth"] = choice.worst_tenth
        if scorer.factors is None:
            record.update({"reading": source.reading, "dropped_rows": source.dropped})
        record.update(scorer.record(search.candidates))  # type: ignore[typeddict-item]
        fed = [side.last_event for side in (options.new_users, options.fallback) if side is not None]
        if seen := [moment for moment in fed if moment is not None]:
            record["plan"]["last_side_event"] = as_date(max(seen))
        return record

    def _used_options(self) -> Json:
        options = self.options
        always = ["top", "exclude_self"]
        if options.takes_factors:
            always += ["method", "precision", "metric", *(CantorOptions.declared if options.method == "cantor" else ())]
        elif options.forecast is not None:
            always.append("new_items")
        given = {name: value for name, value in options.given.items() if name not in _NOT_AMONG_OPTIONS}
        used = recorded({name: value for name, value in given.items() if value is not False})
        return used | {name: getattr(options, name) for name in always}


def _in_small_blocks(scorer: Scorer, top: int) -> Scorer:
    if scorer.factors is None:
        return scorer
    most_rows = max(MOST_BLOCK_ITEMS // min(top, scorer.factors.shape[1]), 1)
    return FactorScorer.of(scorer.factors.cut(most_rows))


def _useful_top(options: RecommendOptions, scorer: Scorer, rules: Rules) -> int:
    """A huge `top` asks for whole rankings, and must not cost more than the longest of those."""
    top = min(options.top, scorer.source.shape[1])
    if rules.users.candidates is not None:
        top = min(top, max(compute([task(_longest_row, pairs) for pairs in rules.users.candidates])))
    if scorer.stored is not None and options.fallback is None:
        rows = [task(getattr, block, "values") for block in scorer.stored.blocks]
        top = min(top, max(compute([task(_longest_row, each) for each in rows])))
    if not fits_in_memory(n_bytes := 12 * top * max(rules.users.block_rows)) and top > MAX_PADDED_TOP:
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
