"""Apply a summary's lists and its plan to other data."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.plan_folder import SavedPlan
from gum_dask.io.summary_folder import StoredSummary, every_item, listed_ids
from gum_dask.matrix.assignments import Assignments
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.ids.arrays import positions_of
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.users_by_items import IdsOnly, UsersByItems
from gum_dask.models.base import Scorer
from gum_dask.options import ITEM_LISTS, OFFER_LIMITS, TYING_RULES, AssignOptions, ReadOptions, SummarizeOptions
from gum_dask.planning.control_seed import control_seed
from gum_dask.planning.matching import Matcher
from gum_dask.planning.plan import Plan, warn_of_lacks, with_saved_options
from gum_dask.planning.shared.allocation import allocate
from gum_dask.planning.shared.campaign import as_campaign, read_attributes
from gum_dask.planning.shared.choosing import Chosen, fixed_lists
from gum_dask.planning.shared.earlier import earlier_groups, locate_items, member_codes, plan_of
from gum_dask.planning.shared.inheriting import (
    INHERITED,
    NEED_DATES,
    as_far_as_data_allow,
    reading_for,
    refuse_banned_lists,
)
from gum_dask.planning.shared.plan import generation_of
from gum_dask.planning.shared.prepare import Prepared, one_blas_thread, prepare
from gum_dask.planning.shared.record import NamedItems, describe
from gum_dask.planning.shared.warnings import warn_of_excluded_pairs, warn_of_other_values
from gum_dask.records import AssignedRecord, Json, n_members
from gum_dask.rules.rules import Rules
from gum_dask.summary.allowed_lists import AllowedLists
from gum_dask.summary.group_statistics import LEFT_OUT
from gum_dask.summary.records import itemset_of
from gum_dask.trace import muted, warn

# The lists are fixed, so these have no say. The result still keeps them.
_FOR_CHOOSING = ("pin_items", "categories", "max_per_category", "names")
# With `keep_groups`, the input is what happened later, and the saved members say who took part.
_FOR_PLACING = (*NEED_DATES, *TYING_RULES, "control", "cost_per_user", "discount", "only_users", "exclude_users")


def assign(saved: StoredSummary, source: Any, options: AssignOptions, reading: ReadOptions) -> StoredSummary:
    own = {name: value for name, value in options.given.items() if name != "keep_groups"}
    keywords, earlier_plan = with_saved_options(own, plan_of(saved), INHERITED), saved.plan
    warn_of_lacks(earlier_plan, ["user_weights", "exclude_pairs", *ITEM_LISTS], [*own, *reading.given])
    unused = set(_FOR_CHOOSING)
    if options.keep_groups:
        unused |= set(_FOR_PLACING) - own.keys()
        earlier_plan = replace(earlier_plan, reading={**earlier_plan.reading})
        earlier_plan.reading.pop("half_life", None)
    reading = replace(reading, kept_items=tuple(str(item["id"]) for item in every_item(saved.record)))
    applied = SummarizeOptions.of(**{name: value for name, value in keywords.items() if name not in unused})
    plan = AssignPlan(
        applied,
        reading,
        earlier_plan,
        summary=saved,
        keeps_groups=options.keep_groups,
        unused=unused,
        overridden={*own, *reading.given},
    )
    plan, data = reading_for(plan, own).open(source)
    if not options.keep_groups:
        refuse_banned_lists(plan, saved.record)
    _require_same_transform(saved, data)
    warn_of_other_values(saved.record, data.source)
    result = as_far_as_data_allow(plan, own, data).run(data)
    return replace(result, subjects=(*saved.subjects, *filter(None, [saved.origin])))


def _require_same_transform(saved: StoredSummary, data: Dataset) -> None:
    before, now = saved.record["reading"].get("transform"), data.source.reading.get("transform")
    if isinstance(data.source, Matrix) and now != before:
        raise InputError(
            f"The summary's transform is {before!r}, but the input's is {now!r}. "
            "Read the input without one: assign applies the saved one."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class AssignPlan(Plan[SummarizeOptions]):
    summary: StoredSummary
    keeps_groups: bool
    unused: set[str]  # the saved options that have no say here
    overridden: set[str]  # the options that the caller gave

    def as_saved(self, data: Dataset, users: UsersByItems | None = None) -> SavedPlan:
        """It keeps the options that had no say too, since `evaluate` and `previous` must still find them."""
        earlier = self.summary.plan
        hashed = earlier.with_hashed_opt_outs(self.summary.record["has_user_ids"])
        whole = super().as_saved(data, users).with_rest_of(hashed, self.unused)
        return replace(whole, lacks=tuple(name for name in earlier.lacks if name not in self.overridden))

    def run(self, data: Dataset) -> StoredSummary:
        saved, seed = self.summary.record, self.options.seed
        scorer = self.fit(data)
        columns, catalogue = self._locate(data)
        rules = self._rules_for(scorer, data, catalogue)
        attributes = read_attributes(self, rules)
        found, labels, is_control = self._describe_items(catalogue), None, None
        if self.keeps_groups:
            rules, labels, is_control, n_matched = self._saved_members(rules)
            found = {**found, "new_users": rules.users.size - n_matched, "gone_users": n_members(saved) - n_matched}
        generation = generation_of(saved)  # the summary's own, so that the same events give the same members
        draw = control_seed(seed, data, rules, scorer.source.item_ids, self.lead_time, generation)
        with one_blas_thread(scorer):
            allowed = AllowedLists(len(catalogue.ids), saved["items_per_group"])
            prepared = prepare(scorer, rules, allowed, 0, list(columns.values()), seed)
            chosen = self._saved_lists(prepared, columns, labels, catalogue)
            groups = allocate(prepared, chosen, draw, is_control)
        if self.keeps_groups and (recent := saved.get("recent_bestsellers")):
            at = positions_of([str(item) for item in recent["items"]], data.source.item_ids)
            utility = float(prepared.problem.totals[at[at >= 0]].sum())
            found = {**found, "recent_bestsellers": {**recent, "utility": utility}}
        used = {**self.options.given, "keep_groups": self.keeps_groups, "lists": listed_ids(saved)}
        result = describe(prepared, chosen, groups, catalogue, used, saved["method"], seed)
        keys: Json = {"assigned": found}
        if "forecast" in result.record and "forecast" in saved:  # These two say how the lists were chosen.
            choice = {name: saved["forecast"][name] for name in ("candidates", "sampled_users")}
            keys["forecast"] = result.record["forecast"] | choice
        if is_control is not None and groups.n_control is not None:
            keys["control"] = {**saved["control"], "n_users": int(groups.n_control.sum())}
        result = result.with_keys(keys)
        if not self.keeps_groups:
            warn_of_excluded_pairs(result, rules.users, self.rules)
        return as_campaign(result, self, data, rules, attributes, generation)

    def _locate(self, data: Dataset) -> tuple[dict[Any, int], NamedItems]:
        """Each saved item's column. One that the input lacks comes after the last, and scores 0 for everyone."""
        record, source = self.summary.record, data.source
        columns = locate_items(record, source.item_axis)
        absent = [item for item, column in columns.items() if column < 0]
        columns |= {item: source.shape[1] + place for place, item in enumerate(absent)}
        ids = np.concatenate([source.item_ids.astype(object), np.array(absent, object)])
        titles = {columns[item["id"]]: item["name"] for item in every_item(record) if "name" in item}
        return columns, NamedItems(ids, titles, source.shape[1])

    def _rules_for(self, scorer: Scorer, data: Dataset, catalogue: NamedItems) -> Rules:
        """A listed item is sent even if the input lacks it, so its stock and its forbidden pairs still hold."""
        options, source, by_item = self.rules, data.source, {*OFFER_LIMITS, "forbid_pairs", "require_items"}
        if len(catalogue.ids) == catalogue.n_known or not options.given.keys() & by_item:
            return self.match(scorer, data)
        rules = replace(self, options=self.options.without(by_item)).match(scorer, data)
        ids = (
            np.array([str(item) for item in catalogue.ids], object)
            if source.has_item_ids
            else catalogue.ids.astype(int)
        )
        roster = replace(IdsOnly.of(source, source.id_blocks, source.block_rows), item_ids=ids)
        others = options.given.keys() - {*TYING_RULES, "control", "only_users", "exclude_users"}
        with muted():
            whole = Matcher(options.without(others), roster, data).rules()
        items, users = replace(rules.items, required=whole.items.required), rules.users
        return replace(rules, items=items, totals=whole.totals, users=replace(users, forbidden=whole.users.forbidden))

    def _describe_items(self, catalogue: NamedItems) -> AssignedRecord:
        listed = {item for ids in listed_ids(self.summary.record) for item in ids}
        missing = [item for item in catalogue.ids[catalogue.n_known :] if item in listed]
        if missing:
            warn(f"{len(missing)} of the summary's {len(listed)} items are not in the input. Check --item-column.")
        n_unknown = catalogue.n_known - len(listed) + len(missing)
        return {"missing_items": missing, "unknown_items": n_unknown, "keep_groups": self.keeps_groups}

    def _saved_members(self, rules: Rules) -> tuple[Rules, Blocks[np.ndarray], Blocks[np.ndarray] | None, int]:
        """Rules under which only they count, their labels, their control, and how many of them the input has."""
        summary, users, is_control = self.summary, rules.users, None
        codes, n_matched = earlier_groups(summary, users.axis)
        if "control" in summary.record:
            is_control = member_codes(summary, users.axis, _is_control).map(np.not_equal, 0)
        users = replace(users, weights=codes.map(_members_only, users.weights))
        return replace(rules, users=users), codes.map(_saved_labels), is_control, n_matched

    def _saved_lists(self, prepared: Prepared, columns: dict[Any, int], labels: Any, catalogue: NamedItems) -> Chosen:
        def located(ids: list[Any]) -> tuple[int, ...]:
            return itemset_of(prepared.columns_of([columns[item] for item in ids]))

        record = self.summary.record
        lists = tuple(map(located, listed_ids(record)))
        top_l = located([item["id"] for item in record["top_l"]])
        return fixed_lists(prepared, lists, top_l, catalogue.ids, labels)


def _saved_labels(codes: np.ndarray) -> np.ndarray:
    return np.where(codes == 0, LEFT_OUT, np.abs(codes) - 1)


def _members_only(codes: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return np.where(codes == 0, 0.0, 1.0 if weights is None else weights)


def _is_control(rows: Assignments) -> np.ndarray:
    return rows.is_control
