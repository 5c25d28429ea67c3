"""Which calls of a graph belong to one block, and in which bundle's task each of them can run.

A *strand* is the calls for one block: those that are linked by edges which neither gather many blocks nor share one
value among many. Strands that began alike are the blocks of one list, and are cut into lanes. A call's *round* counts
the changes of lane that lie before it, so the calls of one lane and round never wait for each other's lanes.

A wrong guess about a strand costs tasks or transfers, and never changes a result.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from dask.delayed import Delayed
from scipy.cluster.hierarchy import DisjointSet

from gum_dask.matrix.running.calls import Call, Kept, Part
from gum_dask.matrix.running.crew import Crew, Lane

# A block may go to a few calls of one function, such as `getattr`.
MOST_TWINS = 3


class Slot(NamedTuple):
    lane: Lane
    round: int


class Seating(NamedTuple):
    slots: dict[str, Slot]  # by key. A call without one stays a task of its own
    strands: dict[str, int]  # by key: the serial of its strand's first call


def seat(calls: list[Call], wanted: Sequence[Delayed], crew: Crew, block_bytes: int | None) -> Seating:
    """`calls` are all that the `wanted` nodes need, in order."""
    users: dict[str, list[Call]] = defaultdict(list)
    for call in calls:
        for key in {each.key for each in call.needs}:
            users[key].append(call)
    alone = {call.bundle.key if isinstance(call, Part) else call.key for call in calls if call.lane is not None}
    strands = _strands([call for call in calls if call.key not in alone], users)
    lanes = _lanes(strands, crew, block_bytes)
    firsts = {call.key: strand[0].serial for strand in strands for call in strand}
    return Seating(_slots(calls, lanes, alone, users, {each.key for each in wanted}), firsts)


def _strands(calls: list[Call], users: dict[str, list[Call]]) -> list[list[Call]]:
    """In the order in which they were begun."""
    linked = DisjointSet(call.key for call in calls)
    for call in calls:
        own = [user for user in users[call.key] if call.key not in user.gathered]
        if not _is_shared(own):
            for user in own:
                if user.key in linked:
                    linked.merge(call.key, user.key)
    strands = defaultdict(list)
    for call in sorted(calls, key=lambda call: call.serial):
        strands[linked[call.key]].append(call)
    return list(strands.values())


def _is_shared(users: list[Call]) -> bool:
    """Whether these calls, which take one value, are those of several blocks."""
    if len(users) < 2:
        return False
    by_name = defaultdict(list)
    for user in users:
        by_name[user.name].append(user)
    return any(
        len(twins) > MOST_TWINS or len({tuple(each.key for each in twin.needs) for twin in twins}) > 1
        for twins in by_name.values()
    )


def _lanes(strands: list[list[Call]], crew: Crew, block_bytes: int | None) -> dict[str, Lane]:
    lanes: dict[str, Lane] = {}
    lists = defaultdict(list)
    for strand in strands:
        if anchors := [call.lane for call in strand if call.lane is not None]:
            lanes |= dict.fromkeys((call.key for call in strand), max(anchors, key=lambda lane: lane.among))
        else:
            lists[strand[0].name].append(strand)
    for alike in lists.values():
        edges = crew.edges(len(alike), block_bytes)
        if len(edges) - 1 < len(alike) and not _follow_kept_blocks(alike):
            for number, (start, stop) in enumerate(pairwise(edges)):
                keys = (call.key for strand in alike[start:stop] for call in strand)
                lanes |= dict.fromkeys(keys, Lane(number, len(edges) - 1))
    return lanes


def _follow_kept_blocks(strands: list[list[Call]]) -> bool:
    """Whether each needs a kept result of its own that was too large to bundle. In a lane, half would have to move."""
    kept = {each.key for strand in strands for call in strand for each in call.needs if isinstance(each, Kept)}
    return len(kept) >= len(strands)


def _slots(
    calls: list[Call], lanes: dict[str, Lane], alone: set[str], users: dict[str, list[Call]], wanted: set[str]
) -> dict[str, Slot]:
    rounds: dict[str, int] = {}  # only of calls that have a lane, or come after one that has
    for call in calls:
        needs = [each.key for each in call.needs]
        if call.gathered and call.key not in alone:
            # A sum over blocks of one lane is taken there, so that only the sum travels.
            their_lanes = {lanes.get(key) for key in call.gathered}
            if len(their_lanes) == 1 and (lane := their_lanes.pop()) is not None:
                lanes[call.key] = lane
        lane = lanes.get(call.key)
        after = [rounds[key] + int(lane is None or lanes.get(key) != lane) for key in needs if key in rounds]
        if after or lane is not None:
            rounds[call.key] = max(after, default=0)
    for call in reversed(calls):  # a block is read in the round that needs it, and not before
        lane, own = lanes.get(call.key), users[call.key]
        if lane is not None and call.key not in wanted and all(lanes.get(user.key) == lane for user in own):
            rounds[call.key] = min(rounds[user.key] for user in own)
    return {key: Slot(lane, rounds[key]) for key, lane in lanes.items()}
