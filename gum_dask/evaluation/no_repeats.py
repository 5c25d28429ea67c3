"""A plan that excludes its own last mailings is tested as it runs: each cut excludes what went out at those before.

The real mailings would not do. They were chosen from the purchases of the very periods that are tested.
"""

from collections import defaultdict
from dataclasses import replace
from typing import TypeVar

from gum_dask.declaring import Options
from gum_dask.evaluation.scoreboard import Key
from gum_dask.io.side_content import is_result
from gum_dask.matrix.mailing import Mailing
from gum_dask.matrix.matrix import Matrix

AnyOptions = TypeVar("AnyOptions", bound=Options)


class NoRepeats:
    def __init__(self, options: Options) -> None:
        sides = {name: options.given.get(name) for name in ("exclude_pairs", "forbid_pairs")}
        counts = {name: sum(map(is_result, side.matrices)) for name, side in sides.items() if side is not None}
        self._counts = {name: count for name, count in counts.items() if count}
        self._sent: dict[Key, list[Matrix]] = defaultdict(list)

    @property
    def n_mailings(self) -> int:
        """How many mailings back the plan looks."""
        return max(self._counts.values(), default=0)

    def note_sent(self, key: Key, mailing: Mailing) -> None:
        if self._counts:
            self._sent[key] = [
                *self._sent[key][-self.n_mailings :],
                replace(mailing.ranks(), source={"lists": "replayed"}),
            ]

    def applied(self, options: AnyOptions, key: Key | None, one_cut_earlier: bool = False) -> AnyOptions:
        """With the mailings of this way, if any, in place of the real ones."""
        sent = [] if key is None else self._sent[key][: -1 if one_cut_earlier else None]
        changes = {}
        for name in self._counts.keys() & options.given.keys():
            side = options.given[name]
            others = [each for each in side.matrices if not is_result(each)]
            changes[name] = replace(side, matrices=(*others, *sent[-self._counts[name] :]), is_reused=True)
        return options.changed(**changes)
