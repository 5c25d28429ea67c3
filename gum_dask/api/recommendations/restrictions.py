"""Who gets a list and what may be in it: `recommend`'s options, matched to the model's users and items."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy import sparse

from gum_dask.api.exclusions import PairMatcher, identity_of
from gum_dask.api.recommendations import newcomers
from gum_dask.errors import InputError
from gum_dask.io.factors import digest
from gum_dask.io.markets import match_item_markets, match_user_markets
from gum_dask.io.matching import allowed_items, listed_ids, match_categories, match_item_weights
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.running.passes import compute, node, task
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.models.factors import Factors
from gum_dask.options import ReadOptions, TopOptions
from gum_dask.records import Json
from gum_dask.rules.items import ItemRules
from gum_dask.spelling import flag
from gum_dask.topk.queries import BlockLimits

# The options whose inputs the input options describe.
READ_OPTIONS = ("exclude_pairs", "only_pairs", "new_users", "fallback")


@dataclass
class Restrictions:
    """Matches one option at a time, and keeps what the result records of them."""

    source: UsersByItems
    options: TopOptions
    reading: ReadOptions = field(default_factory=ReadOptions)
    inputs: Json = field(default_factory=dict)  # each option's identity
    unknown: dict[str, int] = field(default_factory=dict)  # how many ids the factors do not have

    def __post_init__(self) -> None:
        self.n_known = self.source.shape[0]

    def add_new_users(self, factors: Factors) -> Factors:
        """From here on, they are among the source's users."""
        options = self.options
        if options.new_users is not None:
            folds_in, matcher = newcomers.can_fold_in(factors, options.fallback is not None), self._matcher("new_users")
            if (events := newcomers.read_new_events(options.new_users, matcher, factors.settings)) is not None:
                self.inputs["new_users"] = identity_of(events)
                factors = newcomers.with_new_users(factors, events, matcher, folds_in)
        if options.fallback is not None and options.only_users is not None and factors.has_user_ids:
            factors = newcomers.with_unknown_users(factors, self._only_users)
        self.source = factors
        return factors

    def popularity(self) -> np.ndarray:
        events, counts = newcomers.read_popularity(self.options.fallback, self._matcher("fallback"))
        self.inputs["fallback"] = identity_of(events)
        return counts

    @cached_property
    def rules(self) -> ItemRules:
        items, options = self.source.item_axis, self.options
        rules = ItemRules(items.size, self._allowed_items(), match_item_weights(options, items))
        if options.max_per_category is not None:
            categories = match_categories(options, items)[0]
            rules = replace(rules, categories=categories, most_per_category=options.max_per_category)
        return rules if options.item_markets is None else replace(rules, markets=self._markets[1])

    def count_known_listed(self) -> int:
        """How many of the users who get a list are the model's own. They come first."""
        if self._chosen_rows is None:
            return self.n_known
        blocks = zip(self._chosen_rows, self.source.first_rows, strict=True)
        return sum(int(np.count_nonzero(first + rows < self.n_known)) for rows, first in blocks)

    def by_block(self) -> BlockLimits:
        options, users, chosen = self.options, self.source.user_axis, self._chosen_rows
        seen, candidates, markets = self._pairs("exclude_pairs", options.undirected), self._pairs("only_pairs"), None
        if options.only_pairs is not None and candidates is None:
            raise InputError("--only-pairs is empty, so nobody would get a list. Give some pairs, or leave it out.")
        if options.user_markets is not None:
            markets = match_user_markets(options.user_markets, users, self._markets[0], chosen)
        return BlockLimits(seen, candidates, markets, self._own_items(), chosen)

    @cached_property
    def _markets(self) -> tuple[pa.Array, np.ndarray]:
        return match_item_markets(self.options.item_markets, self.source.item_axis)

    @cached_property
    def _only_users(self) -> pa.Array:
        if not len(ids := self._listed("only_users", self.source.user_axis)):
            raise InputError("--only-users is empty, which leaves no users. List at least one, or leave it out.")
        return ids

    def _matcher(self, option: str) -> PairMatcher:
        given = self.options.given
        named = [side for side in ("user", "item") if f"{side}_ids" in given]
        reading = self.reading if option == "new_users" else self.reading.without(["transform"])
        return PairMatcher(self.source, reading, option, named, len(given.keys() & READ_OPTIONS) > 1, self.n_known)

    def _pairs(self, option: str, undirected: bool = False) -> list[Delayed] | None:
        if option not in self.options.given:
            return None
        found = self._matcher(option).match(getattr(self.options, option), undirected)
        self.inputs[option] = found.identity
        self.unknown |= found.unknown
        return found.parts

    @cached_property
    def _chosen_rows(self) -> list[np.ndarray] | None:
        """For each block, the rows of the users who get a list."""
        if self.options.only_users is None:
            return None
        users, first_rows, ids = self.source.user_axis, self.source.first_rows, self._only_users
        if not users.has_ids:
            rows = np.sort(users.locate(ids, "--only-users", unknown="raise"))
            shares = np.split(rows, np.searchsorted(rows, first_rows[1:]))
            return [share - first for share, first in zip(shares, first_rows, strict=True)]
        listed = matrix_from_array(np.ones((len(ids), 1), np.float32), user_ids=ids)
        parts, n_matched = users.align(listed, "--only-users", unknown="warn")
        self.unknown["only_users"] = len(ids) - n_matched
        return compute([task(_filled_rows, part) for part in parts])

    def _allowed_items(self) -> np.ndarray | None:
        """Marks the items that may be listed; None for all."""
        items, given = self.source.item_axis, self.options.given
        if not (
            lists := {name: self._listed(name, items) for name in ("only_items", "exclude_items") if name in given}
        ):
            return None
        allowed, n_unknown = allowed_items(items, lists, strict=not (items.has_ids or items.is_selection))
        self.unknown |= n_unknown if items.has_ids else {}
        return allowed

    def _own_items(self) -> list[Delayed] | None:
        """For each block, the item that each user is, or -1."""
        if not self.options.exclude_self:
            return None
        users, items = self.source.user_axis, self.source.item_axis
        items.require_same_kind("the users of --exclude-self", users.has_ids)
        if not (items.has_ids or items.is_selection) and users.size != items.size:
            raise InputError(
                f"With --exclude-self, user i is item i, but there are {users.size:,} users and {items.size:,} items. "
                "Give both sides ids, or pick some rows with --only-users."
            )
        item_ids = node(as_text(items.ids), "item-ids")
        own = [task(positions_of, ids, item_ids) for ids in users.id_blocks]
        if max(compute([task(np.max, positions) for positions in own])) < 0:
            raise InputError("--exclude-self has nothing to exclude: no user has the id of an item. Leave it out.")
        return own

    def _listed(self, name: str, axis: Axis) -> pa.Array:
        ids = listed_ids(getattr(self.options, name), axis, flag(name))
        self.inputs[name] = digest(ids)
        return ids


def _filled_rows(rows: sparse.csr_array) -> np.ndarray:
    return np.flatnonzero(np.diff(rows.indptr))
