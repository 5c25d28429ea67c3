"""Match a plan's rules to the users and items of a scorer. Every command does that here."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from scipy import sparse

from gum_dask.blocks import Blocks, literal
from gum_dask.errors import InputError
from gum_dask.io.markets import match_item_markets, match_user_markets
from gum_dask.io.matching import (
    allowed_items,
    listed_ids,
    match_categories,
    match_item_weights,
    match_offer_limits,
    match_titles,
    match_user_weights,
)
from gum_dask.io.side_content import SideFile
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.block import csr_from_parts
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.ids.axis import Unknown
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.models.factors import Factors
from gum_dask.options import ITEM_LISTS, RuleOptions
from gum_dask.planning.pairs import PairMatcher, joined
from gum_dask.rules.items import ItemRules
from gum_dask.rules.rules import Rules
from gum_dask.rules.totals import NO_LIMIT, OfferLimits, Totals, as_count
from gum_dask.rules.users import Audience
from gum_dask.spelling import flag
from gum_dask.trace import muted, note, warn


@dataclass(frozen=True, eq=False)
class Matcher:
    """The side files in `options` are read already."""

    options: RuleOptions
    source: UsersByItems  # the data's users and items, or others that a scorer has
    data: Dataset
    unknown: dict[str, int] = field(default_factory=dict)

    def rules(self) -> Rules:
        options = self.options
        titles = None if options.names is None else match_titles(options.names, self.source.item_axis)
        items, market_names = self.item_rules()
        users = self.audience(market_names)
        return Rules(items, users, self._totals(items, users.size), titles, self.unknown)

    def _totals(self, items: ItemRules, n_users: int) -> Totals:
        options = self.options
        totals = Totals(options.min_group_size, options.max_group_size, options.control)
        if options.max_users is not None:
            if not (budget := as_count(options.max_users, n_users)):
                raise InputError(f"--max-users {options.max_users} of {n_users:,} users is nobody. Raise it.")
            totals = replace(totals, max_users=budget)
        if options.max_offers is None and options.min_offers is None:
            return totals
        minimum, maximum = (self._offer_limit(name, items, n_users) for name in ("min_offers", "max_offers"))
        limits = OfferLimits(np.nan_to_num(minimum).astype(np.int64), np.fmin(maximum, NO_LIMIT).astype(np.int64))
        if not limits.maximum.any():
            raise InputError(f"--max-offers allows no offer of any item, among {n_users:,} users. Raise it.")
        return replace(totals, offers=limits)

    def _offer_limit(self, option: str, items: ItemRules, n_users: int) -> np.ndarray:
        """NaN for an item without one. A number holds for the items that may be listed."""
        if isinstance(limit := getattr(self.options, option), SideFile):
            return match_offer_limits(limit, self.source.item_axis, flag(option))
        if limit is None:
            return np.full(items.n_items, np.nan)
        return np.where(items.sold_in(), as_count(limit, n_users, rounds_up=option == "min_offers"), np.nan)

    def item_rules(self) -> tuple[ItemRules, pa.Array | None]:
        """The rules about items, and the names of any markets."""
        options, items, market_names = self.options, self.source.item_axis, None
        rules = ItemRules(items.size, self.allowed_items(), min_new_items=options.min_new_items or 0)
        rules = replace(rules, pins=self._named_items("pin_items"), required=self._named_items("require_items"))
        if options.categories is not None and options.max_per_category is not None:
            codes, names = match_categories(options.categories, items, rules.allowed)
            rules = replace(rules, categories=codes, max_per_category=options.max_per_category)
            rules = replace(rules, category_names=tuple(names))
        if options.item_weights is not None:
            weights = match_item_weights(options.item_weights, items, options.missing_weight, rules.allowed)
            rules = replace(rules, weights=weights)
        if options.item_markets is not None:
            market_names, markets = match_item_markets(options.item_markets, items, rules.allowed)
            rules = replace(rules, markets=markets)
        return rules, market_names

    def audience(self, market_names: pa.Array | None) -> Audience:
        options, users, chosen = self.options, self.source.user_axis, self._chosen_users()
        everyone = Audience(users, excluded=self.excluded_pairs())
        if options.user_weights is not None:
            everyone = replace(everyone, weights=match_user_weights(options.user_weights, users))
        if options.only_pairs is not None:
            if (candidates := joined(self._pairs("only_pairs"))) is None:
                raise InputError("--only-pairs has no row before this date, so nobody would get a list.")
            everyone = replace(everyone, candidates=candidates)
        if options.forbid_pairs is not None:
            everyone = replace(everyone, forbidden=joined(self._pairs("forbid_pairs")))
        if options.min_new_items is not None:
            everyone = replace(everyone, old=joined(self._recent_pairs(None, "min_new_items")))
        if market_names is not None:
            everyone = replace(everyone, markets=match_user_markets(options.user_markets, users, market_names, chosen))
        if chosen is None:
            return everyone
        if not (audience := everyone.narrowed(chosen)).size:
            given = [flag(name) for name in ("only_users", "exclude_users") if name in options.given]
            raise InputError(f"No user is left after {' and '.join(given)}. Check that the ids are those of the input.")
        return audience

    def excluded_pairs(self) -> Blocks[sparse.csr_array] | None:
        """For each block, the pairs that any rule excludes."""
        options, inputs = self.options, []
        if options.exclude_pairs is not None:
            inputs += self._pairs("exclude_pairs", options.undirected)
        if options.new_items:
            inputs += self._recent_pairs(None, "new_items")
        elif options.exclude_recent:
            inputs += self._recent_pairs(options.exclude_recent, "exclude_recent")
        if options.exclude_self:
            inputs.append(self._own_items())
        return joined(inputs)

    def pair_matcher(self, option: str) -> PairMatcher:
        named = {*self.options.given, *self.source.reading}
        sides = [side for side in ("user", "item") if f"{side}_ids" in named]
        return PairMatcher(self.source, option, sides, self.data.source.shape[0])

    def _pairs(self, option: str, undirected: bool = False) -> list[Blocks[sparse.csr_array]]:
        aligned, unknown = self.pair_matcher(option).match(getattr(self.options, option), undirected)
        self.unknown.update(unknown)
        return aligned

    def _recent_pairs(self, days: int | None, option: str) -> list[Blocks[sparse.csr_array]]:
        if isinstance(self.data.source, Factors):
            advice = "Use --forecast, or give the log as --exclude-pairs, perhaps with --since."
            raise InputError(f"{flag(option)} needs events, and factors hold none. {advice}")
        pairs = self.data.recent_pairs(days, flag(option))
        if self.data.has_rows_of(self.source):
            return [pairs.blocks.map(getattr, "values")]
        with muted():  # the scorer may well have other users
            return PairMatcher(self.source, option).match(SideFile(None, matrices=(pairs,), is_reused=True))[0]

    def allowed_items(self) -> np.ndarray | None:
        items, given = self.source.item_axis, self.options.given
        lists = {name: listed_ids(given[name], items, flag(name)) for name in ITEM_LISTS if name in given}
        if not lists:
            return None
        allowed, n_unknown = allowed_items(items, lists, strict=not (items.has_ids or items.is_selection))
        if items.has_ids:
            self.unknown.update(n_unknown)
        return allowed

    def _named_items(self, option: str) -> tuple[int, ...]:
        if (named := getattr(self.options, option)) is None:
            return ()
        unknown: Unknown = "warn" if named.is_reused else "raise"
        at = self.source.item_axis.locate(named.ids, flag(option), unknown=unknown, may_all_be_unknown=True)
        return tuple(sorted(at[at >= 0].tolist()))

    def _chosen_users(self) -> Blocks[np.ndarray] | None:
        """For each block, a mask of the users who get a list; None where all do."""
        only, excluded = self._listed_users("only_users"), self._listed_users("exclude_users")
        if excluded is None:
            return only
        others = excluded.map(np.logical_not)
        return others if only is None else only.map(np.logical_and, others)

    def _listed_users(self, option: str) -> Blocks[np.ndarray] | None:
        if (listed := getattr(self.options, option)) is None:
            return None
        users, name = self.source.user_axis, flag(option)
        ids = listed_ids(listed, users, name)
        if option == "exclude_users" and users.has_ids:
            ids = self._opted_out(listed)
        if not len(ids):
            if option == "only_users":
                raise InputError("--only-users is empty, which leaves no users. List at least one, or leave it out.")
            return None
        if not users.has_ids:
            mask = np.zeros(users.size, bool)
            mask[users.locate(ids, name, unknown="raise")] = True
            return Blocks.of(np.split(mask, np.cumsum(users.block_sizes)[:-1]))
        table = matrix_from_array(np.ones((len(ids), 1), np.float32), user_ids=ids)
        parts, n_matched = users.align(table, listed.shown(option), unknown="warn", may_all_be_unknown=listed.is_reused)
        self.unknown.setdefault(option, len(ids) - n_matched)
        return parts.map(_has_row).persist()

    def _opted_out(self, listed: SideFile) -> pa.Array:
        """The input's own ids of those who opted out."""
        hashed, shown = listed.as_hashes().hashed, listed.shown("exclude_users")
        if not hashed:
            return pa.array([], pa.string())
        found, n_unknown = hashed.find(users := self.source.user_axis)
        self.unknown["exclude_users"] = n_unknown
        if n_unknown:  # people opt out without ever buying, so only a list without any known id is odd
            say = note if len(found) else warn
            say(f"{n_unknown:,} of the {len(hashed):,} user ids in {shown} are not among {users.owner} users.")
        return found

    def _own_items(self) -> Blocks[sparse.csr_array]:
        """For each block, the pair of each user with the item that has their id."""
        users, items = self.source.user_axis, self.source.item_axis
        items.require_same_kind("the users of --exclude-self", users.has_ids)
        if not (items.has_ids or items.is_selection) and users.size != items.size:
            raise InputError(
                f"With --exclude-self, user i is item i, but there are {users.size:,} users and {items.size:,} items. "
                "Give both sides ids, or pick some rows with --only-users."
            )
        item_ids = literal(as_text(items.ids), "item-ids")
        own = users.id_blocks.map(positions_of, item_ids)
        if own.map(np.max).reduce(max) < 0:
            raise InputError("--exclude-self has nothing to exclude: no user has the id of an item. Leave it out.")
        return own.map(_one_pair_each, items.size)


def _has_row(rows: sparse.csr_array) -> np.ndarray:
    return np.diff(rows.indptr) > 0


def _one_pair_each(items: np.ndarray, n_items: int) -> sparse.csr_array:
    has_item = items >= 0
    return csr_from_parts(np.ones(has_item.sum(), bool), items[has_item], np.r_[0, has_item.cumsum()], n_items)
