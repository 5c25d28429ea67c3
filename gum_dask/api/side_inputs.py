"""Read each side file of a plan, once. `matching.py` then matches what they held to any data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import pyarrow as pa

from gum_dask.api.pairs import PairReader, read_if_any, read_pairs, reading_beside
from gum_dask.errors import InputError
from gum_dask.io.layouts.dates import as_time
from gum_dask.io.markets import read_market_table
from gum_dask.io.matching import read_categories, read_listed, read_numbers, read_titles
from gum_dask.io.side_content import SideFile
from gum_dask.io.side_files import read_id_list
from gum_dask.io.sources import open_matrix
from gum_dask.matrix.dated import log_of, remade
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.models.factors import Factors
from gum_dask.options import ReadOptions, RuleOptions
from gum_dask.spelling import flag

# The options whose inputs are tables of users and items.
PAIR_OPTIONS = ("exclude_pairs", "only_pairs", "forbid_pairs", "new_users", "fallback")
_TRAINING_COLUMNS = ("user_column", "item_column", "value_column", "price_column")


@dataclass(frozen=True, eq=False)
class SideReader:
    options: RuleOptions
    source: UsersByItems
    reading: ReadOptions | None  # the input options, where no main input takes them
    needs_dates: bool  # whether excluded pairs may have to be cut

    def read(self, names: Iterable[str]) -> dict[str, SideFile]:
        unread = [name for name in names if not isinstance(getattr(self.options, name), SideFile | Real | None)]
        return {name: READERS[name](self, name, getattr(self.options, name)) for name in unread}

    def _listed(self, name: str, given: Any) -> SideFile:
        noun = "user" if name.endswith("users") else "item"
        return read_listed(given, noun, self.source.item_axis.encoding, flag(name))

    def _pins(self, _: str, given: Any) -> SideFile:
        return SideFile(given, pa.table({"id": read_id_list(given, self.source.item_axis.encoding).unique()}))

    def _pairs(self, name: str, given: Any) -> SideFile:
        reading = reading_beside(self.source) if self.reading is None else self.reading.without(["transform"])
        reading = replace(reading, keeps_dates=self.needs_dates)
        pairs = PairReader(self.source, reading, name, self._shares_reading).read(given)
        if name == "only_pairs" and not pairs.matrices:
            raise InputError("--only-pairs is empty, so nobody would get a list. Give some pairs, or leave it out.")
        return pairs

    def _fallback(self, name: str, given: Any) -> SideFile:
        if (events := self._events(name, given)) is None:
            raise InputError("--fallback is empty, so no item is popular. Give events, such as the training data.")
        return SideFile(given, matrices=(events,))

    def _new_users(self, name: str, given: Any) -> SideFile:
        """For factors, their values are made as those of the training were, unless an option says otherwise."""
        if self.reading is None or not isinstance(self.source, Factors):
            events = self._events(name, given)
        else:
            reading, settings = self.reading, self.source.settings
            trained: dict[str, Any] = {name: settings[name] for name in ("transform", "duplicates") if name in settings}
            columns = {name: settings[name] for name in _TRAINING_COLUMNS if not str(settings.get(name, 0)).isdigit()}
            borrows = bool(columns) and not reading.given.keys() & set(_TRAINING_COLUMNS)
            if borrows:
                reading = reading.with_defaults(columns)
            read = partial(open_matrix, given, defaults=trained)
            events = read_if_any(read, given, reading, self._shares_reading or borrows, name)
        return SideFile(given, matrices=() if events is None else (events,))

    def _events(self, name: str, given: Any) -> Matrix | None:
        """Beside a log, these are most likely that very log, and so get its conditions and its first date."""
        reading = (
            reading_beside(self.source, ["where"]) if self.reading is None else self.reading.without(["transform"])
        )
        events = read_if_any(partial(read_pairs, given), given, reading, self._shares_reading, name)
        since = self.source.reading.get("since") if self.reading is None else None
        if since is None or events is None or events.events is None:
            return events
        return remade(log_of(events, flag(name)).between(since=as_time("--since", since)))

    @property
    def _shares_reading(self) -> bool:
        return len(self.options.given.keys() & set(PAIR_OPTIONS)) > 1


Reader = Callable[[SideReader, str, Any], SideFile]
READERS: dict[str, Reader] = {
    "new_users": SideReader._new_users,
    "only_users": SideReader._listed,
    "exclude_users": SideReader._listed,
    "only_items": SideReader._listed,
    "exclude_items": SideReader._listed,
    "exclude_pairs": SideReader._pairs,
    "only_pairs": SideReader._pairs,
    "fallback": SideReader._fallback,
    "forbid_pairs": SideReader._pairs,
    "pin_items": SideReader._pins,
    "require_items": SideReader._pins,
    "names": lambda at, _, given: read_titles(given, at.source.item_axis, at.options.name_column),
    "categories": lambda at, _, given: read_categories(given, at.source.item_axis, at.options.category_column),
    "item_weights": lambda at, name, given: read_numbers(
        given, at.source.item_axis, flag(name), at.options.weight_column
    ),
    "user_weights": lambda at, name, given: read_numbers(given, at.source.user_axis, flag(name)),
    "max_offers": lambda at, name, given: read_numbers(given, at.source.item_axis, flag(name)),
    "min_offers": lambda at, name, given: read_numbers(given, at.source.item_axis, flag(name)),
    "item_markets": lambda at, _, given: read_market_table(given, at.source.item_axis),
    "user_markets": lambda at, _, given: read_market_table(
        given, at.source.user_axis, at.options.new_users is not None
    ),
}
