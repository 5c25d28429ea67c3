"""A plan: how lists are made, apart from the data. It is tested on the past, sent and scored with one meaning."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Generic, Self, TypeVar

import pyarrow as pa

from gum_dask.blocks.memory import FEW_USERS
from gum_dask.declaring import Options
from gum_dask.errors import InputError
from gum_dask.io.layouts.saved_form import FORM_OPTIONS
from gum_dask.io.matching import weight_of_the_rest
from gum_dask.io.plan_folder import SavedPlan
from gum_dask.io.results import recorded
from gum_dask.io.side_content import SideFile, is_result
from gum_dask.io.sources import open_matrix, open_source
from gum_dask.io.sql.locations import database_at
from gum_dask.io.tables.words import plain_name
from gum_dask.log import logger
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.date_outliers import without_date_outliers
from gum_dask.matrix.dated import SEVERAL_DATE_COLUMNS, STEP_OPTIONS
from gum_dask.matrix.events import as_date
from gum_dask.matrix.mailing import Mailing
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.models.base import Model, Scorer, fitted
from gum_dask.models.registry import ModelRequest, default_model, model_named
from gum_dask.options import GROUP_SIZES, ITEM_LISTS, ReadOptions, RuleOptions
from gum_dask.planning.matching import Matcher
from gum_dask.planning.new_products import NAMING_RULES, with_new_products
from gum_dask.planning.side_inputs import PAIR_OPTIONS, READERS, SideReader
from gum_dask.records import Json
from gum_dask.rules.rules import Rules
from gum_dask.spelling import flag, listed_flags
from gum_dask.trace import muted, warn

JobOptions = TypeVar("JobOptions", bound=Options)

# What is done to a log once it is parsed. `since` and `until` pick the data, and so are no part of a plan.
SELECTION_OPTIONS = ("half_life", *ITEM_LISTS, *STEP_OPTIONS)
_COLUMN_OF = {"item_weights": "weight_column", "categories": "category_column", "names": "name_column"}
# They say how one call went, or are kept in another form.
_NOT_SAVED = {"init", "certify", "holdout", "backtest", "keep_groups", "id_column", "features_column"}
_BANS = ("exclude_users", "exclude_items", "forbid_pairs")
# Events that only feed the model. A result is judged without them.
_MODEL_INPUTS = ("new_users", "fallback")


@dataclass(frozen=True, eq=False)
class Plan(Generic[JobOptions]):
    """Each job has a subclass, whose `run` goes: fit a scorer, match the rules, choose lists, allocate, record."""

    options: JobOptions  # once the plan is open, each side file in them is a SideFile
    reading: ReadOptions = field(default_factory=ReadOptions)
    saved: SavedPlan | None = None  # an earlier plan, whose way of reading it follows
    model: Model | None = None  # else the one that the options ask for
    is_replay: bool = False  # whether only its lists are wanted, at a cut
    scored_from: int | None = None  # the start of the period that `evaluate` is to score

    @property
    def rules(self) -> RuleOptions:
        return RuleOptions.within(self.options)

    @property
    def lead_time(self) -> int:
        """In days."""
        return getattr(self.options, "lead_time", None) or 0

    @property
    def side_files(self) -> dict[str, SideFile]:
        given = {**self.reading.given, **self.options.given}
        return {name: value for name, value in given.items() if isinstance(value, SideFile)}

    def open(self, source: Any, may_cut: bool = False) -> tuple[Self, Dataset]:
        """Read the data and the side files. With `may_cut`, the side files keep their dates for `before`."""
        plan, whole = replace(self, reading=reading_for_model(self.chosen_model(), self.reading)).read_whole(source)
        data = Dataset(plan.select(whole))
        return plan.with_side_files(data, None, may_cut), data

    def read_whole(self, source: Any) -> tuple[Self, UsersByItems]:
        """The input before `select`: with its items merged, its new products, and no date outliers."""
        parsed = self.parsed(source)
        if not isinstance(parsed, Matrix):
            self.reading.refuse(SELECTION_OPTIONS, "a model's factors")
            return self, parsed
        if self.reading.counts_events or self.rules.exclude_recent:
            parsed = without_date_outliers(parsed, self.scored_from)
        plan = self._with_item_lists(parsed)
        if not self.reading.counts_events:
            return plan, parsed
        plan = replace(plan, options=plan.options.changed(**plan._read(["categories", *NAMING_RULES], parsed)))
        saved = {} if self.saved is None else self.saved.side_files  # `assign` lifts these rules, but keeps their items
        return plan, with_new_products(parsed, {**saved, **plan.side_files})

    def select(self, whole: UsersByItems, keeps_all_items: bool = False) -> UsersByItems:
        """Only once the log is parsed is it known whether it has the dates that some saved options need."""
        if not isinstance(whole, Matrix):
            return whole
        saved = {} if self.saved is None else self.saved.reading
        defaults = {name: saved[name] for name in SELECTION_OPTIONS if name in saved and name not in ITEM_LISTS}
        if whole.events is None and defaults.pop("half_life", None):
            warn("The saved plan has --half-life, which cannot apply, since this input has no dates.")
        selection = self.reading.without(ReadOptions.declared.keys() - {*SELECTION_OPTIONS, "side_encoding"})
        if keeps_all_items:
            return open_matrix(whole, selection.without(ITEM_LISTS), defaults)
        return open_matrix(whole, selection, defaults)

    def _with_item_lists(self, parsed: Matrix) -> Self:
        """The lists that select the input's items, the saved ones included, in the input's own ids."""
        lists = {
            **self._saved_item_lists,
            **{name: self.reading.given[name] for name in ITEM_LISTS if name in self.reading.given},
        }
        encoding = self.reading.side_encoding or parsed.item_axis.encoding
        source = replace(parsed, reading={**parsed.reading, "side_encoding": encoding})
        reader = SideReader(RuleOptions().changed(**lists), source, None, False, self.reading.kept_items)
        found = {name: reader.in_own_ids(name, side) for name, side in (lists | reader.read(lists)).items()}
        return replace(self, reading=self.reading.changed(**self._with_saved_bans(found)))

    def _read(
        self,
        names: Collection[str],
        source: UsersByItems,
        pair_reading: ReadOptions | None = None,
        needs_dates: bool = False,
    ) -> dict[str, SideFile]:
        """The side files among these options, whether new or saved, in the ids of `source`."""
        reader = SideReader(self.rules, source, pair_reading, needs_dates, self.reading.kept_items)
        known = {name: side for name, side in self.rules.given.items() if name in names and isinstance(side, SideFile)}
        sides = known | self._with_saved_bans(reader.read(names))
        return {name: reader.in_own_ids(name, side) for name, side in sides.items()}

    def _with_saved_bans(self, found: dict[str, SideFile]) -> dict[str, SideFile]:
        """This month's file may hold only the new ones, so they add to those of a saved plan."""
        saved = {} if self.saved is None else self.saved.side_files
        return found | {name: found[name].adding(saved[name]) for name in _BANS if name in found and name in saved}

    def with_side_files(self, data: Dataset, pair_reading: ReadOptions | None, may_cut: bool = False) -> Self:
        """`pair_reading` is for the tables of pairs, where there is no main input whose reading they could follow."""
        events = data.source.events if isinstance(data.source, Matrix) else None
        until = None if events is None else events.until
        plan = self._with_fitting_side_files(data.source)
        found = plan._read(READERS, data.source, pair_reading, may_cut or until is not None)
        if until is not None:
            found = {name: _ended_with_log(name, side, until, data.source) for name, side in found.items()}
        return replace(plan, options=plan.options.changed(**found))

    def _with_fitting_side_files(self, source: UsersByItems) -> Self:
        unfit = [name for name, side in self.side_files.items() if side.is_reused and not _fits(name, side, source)]
        if limits := [name for name in unfit if name != "user_weights"]:
            raise InputError(
                f"The saved {listed_flags(limits)} cannot be matched to these users, since only one side has ids or "
                f"their number has changed. Give both --user-ids, or lift the rule with {limits[0]}=[] in Python."
            )
        if unfit:
            warn("The saved --user-weights cannot be matched to these users, so each counts once.")
        return replace(self, options=self.options.without(unfit))

    def before(self, moment: int) -> Self:
        """The plan as it would have been then: its dated side files end there."""
        sides = {name: value for name, value in self.options.given.items() if isinstance(value, SideFile)}
        cut = {name: replace(side.before(moment), is_reused=True) for name, side in sides.items()}
        return replace(self, options=self.options.changed(**cut), is_replay=True)

    def with_model(self, name: str) -> Self:
        """The same plan with a model of the registry, such as "history" or "als:64"."""
        return replace(self, model=model_named(name, self._model_request))

    def chosen_model(self) -> Model:
        if self.model is None and (name := getattr(self.options, "model", None)):
            return model_named(name, self._model_request, "--model")
        return self.model or default_model(self._model_request)

    @property
    def period_days(self) -> int | None:
        """The length of the period that the lists are for, if the options name one."""
        return getattr(self.options, "forecast", None)

    @property
    def _model_request(self) -> ModelRequest:
        return ModelRequest(self.period_days, self.rules.new_items, self.lead_time)

    def fit(self, data: Dataset) -> Scorer:
        return fitted(self.chosen_model(), data, getattr(self.options, "seed", 0))

    def match(self, scorer: Scorer, data: Dataset) -> Rules:
        rules = self.rules.changed(new_items=True) if self.chosen_model().lists_only_new_items else self.rules
        rules = rules.without(["new_items"]) if scorer.leaves_out_old_pairs else rules
        if getattr(self.options, "model", None) and rules.new_items and isinstance(data.source, Matrix):
            data = Dataset(replace(data.source, events=None))  # so that every stored pair is old, a return too
        return Matcher(rules, scorer.source, data).rules()

    def mailing(self, data: Dataset) -> Mailing:
        """The lists that it gives on these data."""
        raise NotImplementedError

    def as_saved(self, data: Dataset, users: UsersByItems | None = None) -> SavedPlan:
        """For the result to keep. `users` are the scorer's, where it has more than the data."""
        source, given = data.source, self.options.given
        files = [name for name in given if self.options.declared[name].file and not isinstance(given[name], Real)]
        left_out = {*_NOT_SAVED, *_COLUMN_OF.values(), *files}
        options = recorded({name: value for name, value in given.items() if name not in left_out})
        matcher = Matcher(self.rules, users or source, data)
        sides = {
            name: _kept(name, side, matcher) for name, side in self.side_files.items() if name not in _MODEL_INPUTS
        }
        if not sides.keys() & set(ITEM_LISTS):
            sides |= _item_lists_of(source)
        if source.merges is not None:
            sides["merge_items"] = SideFile("as in the saved plan", source.merges, is_reused=True)
        if "item_weights" in sides and "missing_weight" not in options:  # so that the result is scored as it was made
            with muted():
                rest = weight_of_the_rest(sides["item_weights"], matcher.source.item_axis, matcher.allowed_items())
            options |= {} if rest is None else {"missing_weight": rest}
        return SavedPlan(options, self.log_reading(data), source.header, sides).with_hashed_opt_outs(
            source.has_user_ids
        )

    def log_reading(self, data: Dataset) -> Json:
        """How a later log is to be read, so that its events mean the same."""
        return {name: value for name, value in data.source.reading.items() if name not in ITEM_LISTS}

    def parsed(self, source: Any) -> UsersByItems:
        """The input as a saved plan read its own, before any dates or items are chosen."""
        parsing = self.reading.without(SELECTION_OPTIONS)
        if self.reading.half_life:
            parsing = replace(parsing, dates_for=parsing.dates_for or "--half-life")
        if self.saved is None:
            return open_source(source, parsing)
        saved = self.saved.reading
        form: Json = {
            "options": {name: saved[name] for name in FORM_OPTIONS if name in saved},
            "header": self.saved.header,
        }
        form["table"] = saved.get("table")
        defaults = {name: saved[name] for name in ["duplicates"] if name in saved}
        if "merge_items" in self.saved.side_files:
            defaults["merge_items"] = self.saved.side_files["merge_items"]
        parsed = open_source(source, replace(parsing, saved_form=form), defaults)
        if isinstance(parsed, Matrix) and saved.get("where") and "where" not in parsed.reading:
            warn(
                f"The result was made from the rows that meet {saved['where']}, but all rows count here. Give --where."
            )
        if (
            isinstance(parsed, Matrix)
            and "query" in saved
            and "table" in parsed.source
            and not self._names_table(source)
        ):
            raise InputError(
                "The result was made from a query, which may have left rows out. Give --query again, or --table to "
                "count a whole table."
            )
        if isinstance(parsed, Matrix) and "merge_items" in saved and "merge_items" not in parsed.reading:
            warn("The result was made from merged items, and does not have their table. Give --merge-items.")
        return parsed

    def _names_table(self, source: Any) -> bool:
        database = database_at(source[0] if isinstance(source, list) else source)
        return database is None or database.table is not None or self.reading.table is not None

    @property
    def _saved_item_lists(self) -> dict[str, SideFile]:
        """For shared lists, `only_items` and `exclude_items` select the data. For personal ones they are rules."""
        sides = {} if self.saved is None else self.saved.side_files
        return {name: side for name, side in sides.items() if name in ITEM_LISTS and name not in self.options.given}


def reading_for_model(model: Model, reading: ReadOptions) -> ReadOptions:
    """With what the model needs of the input, unless the job has already said that it counts events."""
    if reading.counts_events or not model.learns_from_events:
        return reading
    if not model.uses_values:
        for name in sorted(reading.given.keys() & {"transform", "half_life"}):
            warn(f"{flag(name)} changes values, and {model.shown} counts events whatever their value. Leave it out.")
    return reading.for_events(model.shown) if model.needs_dates else replace(reading, counts_events=True)


def with_saved_options(given: Mapping[str, Any], saved: SavedPlan, names: Collection[str]) -> Json:
    """The `given` keywords, and the saved plan's for those of `names` that they lack."""
    given = {name: value for name, value in given.items() if value is not None}
    if unused := [(column, table) for table, column in _COLUMN_OF.items() if column in given and table not in given]:
        raise InputError(f"{flag(unused[0][0])} is about {flag(unused[0][1])}, which is not given.")
    replaced = set(given)
    if replaced & set(GROUP_SIZES):  # half of an old range would make no sense with half of a new one
        replaced |= set(GROUP_SIZES)
    if "item_weights" in given:
        replaced.add("missing_weight")
    known = {**saved.options, **saved.side_files}
    return {name: value for name, value in known.items() if name in names and name not in replaced} | dict(given)


def warn_of_lacks(saved: SavedPlan, needed: Collection[str], given: Collection[str]) -> None:
    if lacks := [name for name in saved.lacks if name in needed and name not in given]:
        warn(
            f"The result is from an earlier release, which did not keep its {listed_flags(lacks)}, so this run goes "
            f"without. Give {'it' if len(lacks) == 1 else 'them'} again where you can, or make the result anew."
        )


def _ended_with_log(name: str, side: SideFile, until: int, source: UsersByItems) -> SideFile:
    """Rows of the log itself end where it does. Any other table of excluded pairs holds whole, whatever its dates."""
    for matrix in side.matrices if name != "forbid_pairs" else ():
        must_end = name != "exclude_pairs" or (source.header and _has_form_of_log(matrix, source))
        if must_end and matrix.events is None and SEVERAL_DATE_COLUMNS in (matrix.why_undated or ""):
            raise InputError(f"{flag(name)} must end at --until as the log does. {matrix.why_undated}")
    if side.last_event is None or side.last_event < until:
        return side
    matrices: list[Matrix] = []
    for matrix in side.matrices:
        earlier = replace(side, matrices=(matrix,)).before(until).matrices
        is_log = earlier and _has_form_of_log(matrix, source)
        matrices += earlier if is_log or name != "exclude_pairs" else [matrix]
    if list(map(id, matrices)) == list(map(id, side.matrices)):
        return side
    message = f"The rows of {flag(name)} that are dated from {as_date(until)} on are left out, as the log's are."
    if name in _MODEL_INPUTS:
        logger.info(message)
    else:
        warn(f"{message} To use them all, drop its date column.")
    return replace(side, matrices=tuple(matrices), is_reused=True)


def _has_form_of_log(pairs: Matrix, source: UsersByItems) -> bool:
    """It has only columns of the log, or all of them. But a user, an item and a date would fit bans too."""
    own, of_log = _column_names(pairs.header), _column_names(source.header)
    return not source.header or own <= of_log or (own > of_log and len(of_log) > 3)


def _column_names(header: Iterable[str] | None) -> set[str]:
    """Without those that pandas adds: an index under its various names, and the counts of a `groupby`."""
    return set(map(plain_name, header or ())) - {"", "index", "level0", "unnamed0", "value", "size", "count"}


def _fits(name: str, side: SideFile, source: UsersByItems) -> bool:
    """Whether what a saved plan says of its users can be said of these. Without ids, users go by position."""
    for matrix in side.matrices:
        if not is_result(matrix) and matrix.has_user_ids != source.has_user_ids:
            return False
        if not matrix.has_user_ids and matrix.shape[0] != source.shape[0]:
            return False
    if side.table is not None and "user" in name:
        return side.has_ids == source.has_user_ids or (source.has_user_ids and name != "user_markets")
    return True


def _kept(name: str, side: SideFile, matcher: Matcher) -> SideFile:
    """It no longer refers to the caller's value and, for few users, outlives the caller's cluster."""
    matrices = []
    for matrix in side.matrices:
        if name in PAIR_OPTIONS:
            matrix = matcher.pair_matcher(name).with_ids(matrix)
        if matrix.shape[0] <= FEW_USERS and matrix.blocks.needs_cluster:
            matrix = replace(matrix, blocks=matrix.blocks.materialize(matrix.shape[0]))
        matrices.append(replace(matrix, events=None))
    return replace(side, given="as in the saved plan", matrices=tuple(matrices), is_reused=True)


def _item_lists_of(source: UsersByItems) -> dict[str, SideFile]:
    """A store keeps only a hash of the lists that it was made with, but it knows which items they left."""
    events = source.events if isinstance(source, Matrix) else None
    if "only_items" in source.reading:
        name = "only_items"
        ids = source.item_ids if events is None or events.allowed is None else events.item_ids[events.allowed]
    elif events is not None and events.allowed is not None and not events.allowed.all():
        name, ids = "exclude_items", events.item_ids[~events.allowed]
    else:
        return {}
    return {name: SideFile("as in the store", pa.table({"id": ids}), has_ids=source.has_item_ids, is_reused=True)}
