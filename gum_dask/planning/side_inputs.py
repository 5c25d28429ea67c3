"""Read each side file of a plan, once. `matching.py` then matches what they held to any data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.layouts.dates import as_time
from gum_dask.io.markets import read_market_table
from gum_dask.io.matching import read_categories, read_listed, read_numbers, read_titles
from gum_dask.io.respelling import KnownIds, respelt, with_respelt_items
from gum_dask.io.side_content import SideFile
from gum_dask.io.side_files import read_id_list
from gum_dask.io.sources import open_matrix
from gum_dask.io.tables.words import words_of
from gum_dask.matrix.dated import log_of, remade
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.models.factors import Factors
from gum_dask.options import ReadOptions, RuleOptions
from gum_dask.planning.pair_checks import refuse_full_table_with_zeros
from gum_dask.planning.pairs import PairReader, read_if_any, read_pairs, reading_beside
from gum_dask.spelling import flag

# The options whose inputs are tables of users and items.
PAIR_OPTIONS = ("exclude_pairs", "only_pairs", "forbid_pairs", "new_users", "fallback")
_END_WORDS = {"until", "till", "through", "valid", "expires", "expiry", "expiration", "ends", "banned", "blocked"}
_TRAINING_COLUMNS = ("user_column", "item_column", "value_column", "price_column")


@dataclass(frozen=True, eq=False)
class SideReader:
    options: RuleOptions
    source: UsersByItems
    reading: ReadOptions | None  # the input options, where no main input takes them
    needs_dates: bool  # whether excluded pairs may have to be cut
    kept_items: tuple[str, ...] = ()  # the items of fixed lists, which are sent even if the input lacks them

    def read(self, names: Iterable[str]) -> dict[str, SideFile]:
        unread = [name for name in names if not isinstance(getattr(self.options, name), SideFile | Real | None)]
        return {name: READERS[name](self, name, getattr(self.options, name)) for name in unread}

    def in_own_ids(self, name: str, side: SideFile) -> SideFile:
        """With its ids as the input writes them. Users in pairs, weights and opt-outs wait for the scorer's users."""
        if name == "exclude_users":
            if side.table and not side.is_reused and self._users.has_ids:
                KnownIds(self._users).match(side.ids, name, side.shown(name))  # for what it refuses
            return side
        if name in ("only_users", "user_markets"):
            return respelt(side, name, KnownIds(self._users))
        if name.endswith("_pairs"):
            shown = side.shown(name)
            return replace(
                side, matrices=tuple(with_respelt_items(one, name, shown, self._known) for one in side.matrices)
            )
        return respelt(side, name, self._known)

    @cached_property
    def _known(self) -> KnownIds:
        return KnownIds.of_items(self.source, self.kept_items)

    @cached_property
    def _users(self) -> Axis:
        return self.source.user_axis

    @cached_property
    def _items(self) -> Axis:
        """All that a table by item may name."""
        return self._known.with_merged if self.source.has_item_ids else self.source.item_axis

    def _listed(self, name: str, given: Any) -> SideFile:
        return read_listed(given, self._users if name.endswith("users") else self._items, flag(name))

    def _pins(self, _: str, given: Any) -> SideFile:
        return SideFile(given, pa.table({"id": read_id_list(given, self._items.encoding, known=self._items).unique()}))

    def _pairs(self, name: str, given: Any) -> SideFile:
        reading = reading_beside(self.source) if self.reading is None else self.reading.without(["transform"])
        # A ban holds whatever its dates.
        reading = replace(reading, keeps_dates=self.needs_dates and name != "forbid_pairs")
        pairs = PairReader(self.source, reading, name, self._shares_reading).read(given)
        if name == "only_pairs" and not pairs.matrices:
            raise InputError("--only-pairs is empty, so nobody would get a list. Give some pairs, or leave it out.")
        return replace(
            pairs, matrices=tuple(replace(one, events=None) if _lists_bans(one) else one for one in pairs.matrices)
        )

    def _fallback(self, name: str, given: Any) -> SideFile:
        if (events := self._events(name, given)) is None:
            raise InputError("--fallback is empty, so no item is popular. Give events, such as the training data.")
        refuse_full_table_with_zeros(given, events, SideFile(given).shown(name))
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


def _lists_bans(pairs: Matrix) -> bool:
    """Whether its dates say how long each pair holds, and not when it happened."""
    return any(_END_WORDS.intersection(words_of(name)) for name in pairs.header or ())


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
    "names": lambda at, _, given: read_titles(given, at._items, at.options.name_column),
    "categories": lambda at, _, given: read_categories(given, at._items, at.options.category_column),
    "item_weights": lambda at, name, given: read_numbers(given, at._items, name, at.options.weight_column),
    "user_weights": lambda at, name, given: read_numbers(given, at._users, name),
    "max_offers": lambda at, name, given: read_numbers(given, at._items, name),
    "min_offers": lambda at, name, given: read_numbers(given, at._items, name),
    "discount": lambda at, name, given: read_numbers(given, at._items, name),
    "item_markets": lambda at, _, given: read_market_table(given, at._items),
    "user_markets": lambda at, _, given: read_market_table(given, at._users, at.options.new_users is not None),
}
