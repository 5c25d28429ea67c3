"""The rules of a plan, which several commands share."""

import math
from functools import partial
from typing import Any, Self

from gum_dask.declaring import Options
from gum_dask.errors import InputError
from gum_dask.options.reading import ItemOptions
from gum_dask.options.values import (
    Column,
    a_column,
    a_count,
    a_count_or_share,
    a_number_or_table,
    a_period,
    a_switch,
    a_table,
    an_id_list,
    an_offer_limit,
    as_control_share,
    as_count,
    as_period_or_zero,
    not_negative,
    optional,
    require_beside,
    some_events,
    some_pairs,
    typed_ids_or_file,
)

GROUP_SIZES = ("min_group_size", "max_group_size")
OFFER_LIMITS = ("max_offers", "min_offers")
JOINT_RULES = (*OFFER_LIMITS, "require_items", "forbid_pairs")
# Under these, not every user can have the list that is best for them.
TYING_RULES = (*GROUP_SIZES, "max_users", *JOINT_RULES)


class UserWeights(Options):
    user_weights: Any = a_table("How many times each user counts, by id. Users who are not named count once.")


class ItemWeights(Options):
    item_weights: Any = a_table("A factor on each item's values, such as its margin, by id.")
    weight_column: Column | None = a_column("The column of the item weights, in a table that has several.")
    missing_weight: float | None = optional(
        "The weight of an item that has none.",
        "X",
        shown_default="the table's median where it covers most items, and else 1",
        check=not_negative,
    )

    def check_together(self) -> None:
        super().check_together()
        require_beside(self, "item_weights", ["weight_column", "missing_weight"])


class NewItems(Options):
    new_items: bool = a_switch("Count only the items for which the user has no earlier event.", negatable=True)


class LeadTime(Options):
    lead_time: int | None = a_period(
        "The period starts this long after the last event that may be used, such as 14d for printing.",
        check=as_period_or_zero,
    )


class ForecastOptions(LeadTime, NewItems):
    forecast: int | None = a_period("Plan for the next period, such as 28d: a value is the chance of an event in it.")

    @property
    def may_lack_a_period(self) -> bool:
        """Whether `new_items` can have a meaning without a forecast."""
        return False

    def check_together(self) -> None:
        super().check_together()
        if self.new_items and self.forecast is None and not self.may_lack_a_period:
            raise InputError("--new-items needs a period to plan for. Add --forecast '28d', or leave it out.")
        if self.lead_time and self.forecast is None:
            raise InputError("--lead-time needs a period to plan for. Add --forecast '28d', or leave it out.")


class OwnBacktest(ForecastOptions):
    backtest: int | None = a_count("With a forecast: also test this plan on the past, at so many cuts.")

    def check_together(self) -> None:
        super().check_together()
        if self.backtest is not None and self.forecast is None:
            raise InputError("--backtest needs a period to test. Add --forecast '28d', or leave it out.")


class TitleOptions(Options):
    names: Any = a_table("Each item's title, by id, to show in the result.")
    name_column: Column | None = a_column("The column of the titles, in a table that has several.")

    def check_together(self) -> None:
        super().check_together()
        require_beside(self, "names", ["name_column"])


class CatalogueOptions(ItemWeights):
    categories: Any = a_table("Each item's category, by id: for a cap, and for a forecast of new products.")
    max_per_category: int | None = a_count("The maximum number of items of one category in a list.")
    category_column: Column | None = a_column("The column of the categories, in a table that has several.")

    def check_together(self) -> None:
        super().check_together()
        require_beside(self, "categories", ["category_column"])
        # With a forecast, categories have a use of their own: they give new products their chances.
        stand_alone = getattr(self, "forecast", None) or getattr(self, "period", None) or isinstance(self, RuleOptions)
        if (self.categories is None) != (self.max_per_category is None) and not (
            stand_alone and self.max_per_category is None
        ):
            raise InputError("--categories and --max-per-category go together: give both, or neither.")


class ListRules(CatalogueOptions):
    pin_items: Any = an_id_list("Item ids that every list must hold.", metavar="A,B|FILE", from_text=typed_ids_or_file)


class Discount(Options):
    discount: Any = a_number_or_table(
        "What it costs us when a mailed user buys one unit of a listed item, in the unit of the item weights: a "
        "number, or a table by item. It changes no list."
    )


class CostOptions(Discount):
    cost_per_user: float | None = optional(
        "The cost of one piece, in the unit of the item weights. It changes no list.", "X", check=not_negative
    )


class AudienceOptions(Options):
    """The rules that both jobs and `assign` have."""

    only_users: Any = an_id_list("Give a list to these users only. The others' events still teach the model.")
    exclude_users: Any = an_id_list("Give these users no list. Their events still teach the model.")
    exclude_pairs: Any = some_pairs(
        "User and item pairs, such as past orders or last month's mailing. They are never on a personal list. On a "
        "shared list they count 0, but may still be sent: --forbid-pairs prevents that."
    )
    exclude_recent: int | None = a_period(
        "Exclude the pairs that had an event in this last period, such as 7d.", check=as_period_or_zero
    )
    control: float | None = optional(
        "Draw this share of the users to get nothing, so that evaluate can measure the effect.",
        "SHARE",
        check=as_control_share,
    )
    max_users: float | None = a_count_or_share(
        "The budget: mail so many users, or a share such as 0.25 or 25%. 1.0 is everyone. Those whose lists are worth "
        "most get one."
    )
    max_offers: Any = an_offer_limit(
        "The stock: the maximum number of users who are sent an item, as a count, a share or a table by item."
    )
    min_offers: Any = an_offer_limit(
        "The minimum number of users who are sent an item, as a count, a share or a table by item."
    )


class ForbiddenPairs(Options):
    forbid_pairs: Any = some_pairs(
        "User and item pairs that must not be sent: nobody gets a list that holds such an item."
    )


class RequiredItems(Options):
    require_items: Any = an_id_list(
        "Item ids that must each be sent to at least one user.", metavar="A,B|FILE", from_text=typed_ids_or_file
    )


class GroupSizeOptions(Options):
    min_group_size: int | None = a_count(
        "The minimum number of users who are sent a list, not counting the control.", check=partial(as_count, minimum=0)
    )
    max_group_size: int | None = a_count("The maximum number of users who are sent a list, not counting the control.")

    def check_together(self) -> None:
        super().check_together()
        if (self.min_group_size or 0) > (self.max_group_size or math.inf):
            raise InputError(
                f"--min-group-size is {self.min_group_size:,}, which is above --max-group-size "
                f"{self.max_group_size:,}. Swap them."
            )


class PersonalRules(Options):
    """The rules that only a list for each user can obey."""

    exclude_self: bool = a_switch("Never give a user the item that has their own id.")
    undirected: bool = a_switch("An excluded pair holds in both directions, as in link prediction.")
    only_pairs: Any = some_pairs("Rank each user on their own candidates only.")
    user_markets: Any = a_table("Each user's market, by id. A user gets only the items of their market.")
    item_markets: Any = a_table("Each item's markets, by id.")
    min_new_items: int | None = a_count("At least so many items of each list are new to its user.")
    fallback: Any = some_events("Events. Their most popular items go to the users of whom the model knows nothing.")

    def check_together(self) -> None:
        super().check_together()
        if self.undirected:
            require_beside(self, "exclude_pairs", ["undirected"])
        if (self.user_markets is None) != (self.item_markets is None):
            raise InputError("--user-markets and --item-markets go together: give both, or neither.")


class NewUsers(Options):
    new_users: Any = some_events("Events. Their users whom the model lacks are folded in, and listed last.")


class SharedRules(RequiredItems, ForbiddenPairs, GroupSizeOptions, AudienceOptions, UserWeights, ListRules):
    """All the rules of lists that groups share."""


class RuleOptions(Discount, NewUsers, PersonalRules, SharedRules, TitleOptions, ItemOptions, NewItems):
    """Every rule of either job, as `planning/matching.py` matches them."""

    @classmethod
    def within(cls, options: Options) -> Self:
        """The rules that a command's options have. The others are unset."""
        names = cls.declared.keys() & options.declared.keys()
        given = {name: value for name, value in options.given.items() if name in names}
        return cls(given=given, **{name: getattr(options, name) for name in names})
