"""All the rules of a plan, as `planning/matching.py` gives them to either job."""

from dataclasses import dataclass, field

from gum_dask.records import Json
from gum_dask.rules.items import ItemRules
from gum_dask.rules.totals import Totals
from gum_dask.rules.users import Audience


@dataclass(frozen=True, eq=False)
class Rules:
    items: ItemRules
    users: Audience
    totals: Totals = field(default_factory=Totals)
    titles: dict[int, str] | None = None  # by the item's position
    unknown_ids: Json = field(default_factory=dict)  # how many of each side file's ids the data lack
