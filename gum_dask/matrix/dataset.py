"""The data that a plan runs on."""

from dataclasses import replace
from typing import Any

from gum_dask.matrix.block import Block
from gum_dask.matrix.dated import events_of, log_of, remade
from gum_dask.matrix.events import DAY, NEVER, Events
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.users_by_items import UsersByItems


class Dataset:
    """A matrix with its events, or a model's factors. It keeps what is worked out from them, for the next plan."""

    def __init__(self, source: UsersByItems) -> None:
        self.source = source
        self.fitted: dict[Any, Any] = {}  # scorers, by their model and seed
        self._log: Events | None = None
        self._events: Events | None = None

    @property
    def is_dated(self) -> bool:
        return isinstance(self.source, Matrix) and self.source.events is not None

    def log(self, needed_by: str) -> Events:
        """All the events, whatever items the matrix kept. `needed_by` names the feature, should there be none."""
        if self._log is None:
            self._log = log_of(self.source, needed_by).persisted()
        return self._log

    def events(self, needed_by: str) -> Events:
        """The events of the matrix's own items, which they number as it does."""
        if self._events is None:
            if self._log is not None and self._log.shape == self.source.shape:
                self._events = self._log
            else:
                self._events = events_of(self.source, needed_by).persisted()
                if log_of(self.source, needed_by).shape == self.source.shape:
                    self._log = self._events
        return self._events

    def has_rows_of(self, source: UsersByItems) -> bool:
        """Whether `source` has this data's users, blocks and items, so that nothing need be matched by id."""
        return source is self.source or source is self._events

    def before(self, moment: int) -> "Dataset":
        """The data as they were then. No later event has a say in the users, the items or the values.

        Lists that are tested at a cut are chosen from purchases, so the returns are left out too.
        """
        return Dataset(remade(self.log("A cut").purchases(until=moment)))

    def since(self, moment: int) -> "Dataset":
        return Dataset(remade(self.log("A cut").between(since=moment)))

    def recent_pairs(self, days: int | None, needed_by: str) -> Matrix:
        """The pairs with a purchase in the last so many days, or ever. Without dates, all that are stored."""
        if days is None and isinstance(self.source, Matrix) and not self.is_dated:
            return self.source
        events = self.events(needed_by)
        end = events.end
        if days is not None and events.until is None and 0 < events.extent.n_negative < events.extent.n_events:
            end = self.log(needed_by).purchases().end  # a late return does not move the present
        pairs = events.pairs(-NEVER if days is None else end - days * DAY, end)
        blocks = pairs.map(Block, events.id_blocks)
        assert isinstance(self.source, Matrix)
        return replace(self.source, blocks=blocks, block_rows=events.block_rows, events=None, in_memory=False)
