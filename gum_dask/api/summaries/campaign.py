"""What turns a summary into a campaign. Its side inputs are read before the search, so that a fault shows at once."""

from dataclasses import dataclass

from dask.base import tokenize
from dask.delayed import Delayed

from gum_dask.api.exclusions import PairMatcher, reading_beside
from gum_dask.api.summaries.attributes import Attributes
from gum_dask.api.summaries.control import with_control
from gum_dask.api.summaries.doubts import warn_of_heavy_users
from gum_dask.io.summary_folder import StoredSummary
from gum_dask.matrix.users_by_items import UsersByItems
from gum_dask.options import CampaignOptions
from gum_dask.records import Json
from gum_dask.trace import note_side_input


@dataclass(frozen=True, eq=False)
class Campaign:
    source: UsersByItems
    control: float | None
    attributes: Attributes | None
    excluded: list[Delayed] | None = None
    exclusions: Json | None = None  # for the record

    @classmethod
    def of(cls, source: UsersByItems, options: CampaignOptions) -> "Campaign":
        table = options.user_attributes
        attributes = None if table is None else Attributes.of(table, source.user_axis)
        if options.exclude_pairs is None:
            return cls(source, options.control, attributes)
        named = [side for side in ("user", "item") if f"{side}_ids" in source.reading]
        found = PairMatcher(source, reading_beside(source), named_here=named).match(options.exclude_pairs)
        note_side_input(tokenize(found.identity))
        return cls(
            source, options.control, attributes, found.parts, {"input": found.identity, "unknown_ids": found.unknown}
        )

    def added_to(self, summary: StoredSummary) -> StoredSummary:
        warn_of_heavy_users(summary)
        if self.exclusions is not None:
            summary.record["exclusions"] = self.exclusions
        if self.attributes is not None:
            summary.record["attributes"] = self.attributes.by_group(summary)
        return summary if self.control is None else with_control(summary, self.control, self.source)
