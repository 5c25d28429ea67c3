"""Turn a graph with calls for each block into one with tasks for each bundle, which a scheduler handles far sooner."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from dask.delayed import Delayed

from gum_dask.matrix.running.calls import Call, Part, block_bytes_among, in_order
from gum_dask.matrix.running.crew import present_crew
from gum_dask.matrix.running.lanes import Seating, Slot, seat

# Where a value is found: in a task's result, and at which place if that is a list.
Source = tuple[Delayed, int | None]
# An argument's place, the number of its value, and a place in that.
Link = tuple[int, int, int | None]


def packed(lists: Sequence[Sequence[Delayed]]) -> list[list[Delayed]]:
    """The same values, from fewer tasks. No two of the `lists` share a bundle, so each can be dropped by itself."""
    wanted = [each for nodes in lists for each in nodes]
    calls = in_order(wanted)
    block_bytes = block_bytes_among(calls)
    seating = seat(calls, wanted, present_crew(), block_bytes)
    if not seating.slots:
        return [list(nodes) for nodes in lists]
    packer = _Packer(calls, seating, lists)

    def result(number: int, node: Delayed) -> Delayed:
        task, at = packer.source(node, number)
        return task if at is None else Part(task, at, seating.slots[node.key].lane, block_bytes)

    return [[result(number, node) for node in nodes] for number, nodes in enumerate(lists)]


class _Packer:
    """A *taker* is whatever needs a value: a slot, the key of a call without one, or the number of a wanted list."""

    def __init__(self, calls: list[Call], seating: Seating, lists: Sequence[Sequence[Delayed]]) -> None:
        self._slots, self._strands = seating
        self._members: dict[Slot, list[Call]] = defaultdict(list)
        self._taken: dict[Slot, dict[Hashable, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
        self._tasks: dict[Hashable, Delayed] = {}
        self._results: dict[Slot, dict[str, int]] = {}
        for number, nodes in enumerate(lists):
            self._note_needs(number, nodes)
        for call in calls:
            if slot := self._slots.get(call.key):
                self._members[slot].append(call)
            self._note_needs(slot or call.key, call.needs)

    def _note_needs(self, taker: Hashable, needs: Sequence[Delayed]) -> None:
        for need in needs:
            slot = self._slots.get(need.key)
            if slot is not None and slot != taker:
                keys = self._taken[slot][taker]
                keys.setdefault(need.key, len(keys))

    def source(self, node: Delayed, taker: Hashable) -> Source:
        slot = self._slots.get(node.key)
        if slot is None:
            return self._task_of_its_own(node), None
        bundle, results, taken = self._bundle(slot), self._results[slot], self._taken[slot][taker]
        if len(taken) == len(results) or (isinstance(taker, Slot) and taker.lane == slot.lane):
            return bundle, results[node.key]
        if (slot, taker) not in self._tasks:  # so that nobody fetches or keeps what is meant for others
            places = tuple(results[key] for key in taken)
            self._tasks[slot, taker] = Call("selection", _Selection(places), [bundle], lane=slot.lane)
        return self._tasks[slot, taker], taken[node.key]

    def _task_of_its_own(self, node: Delayed) -> Delayed:
        if not isinstance(node, Call):
            return node
        if node.key not in self._tasks:
            self._tasks[node.key] = node
            if any(self.source(need, node.key)[0] is not need for need in node.needs):
                steps, inputs = self._steps([node], node.key, [node.key], is_list=False)
                self._tasks[node.key] = Call(node.name, steps, inputs, lane=node.lane)
        return self._tasks[node.key]

    def _bundle(self, slot: Slot) -> Delayed:
        if slot not in self._tasks:
            results = list(dict.fromkeys(key for keys in self._taken[slot].values() for key in keys))
            self._results[slot] = {key: at for at, key in enumerate(results)}
            # Block after block, so that only one is in memory at a time.
            by_strand = sorted(self._members[slot], key=lambda call: self._strands[call.key])
            calls = in_order(by_strand, lambda call: self._slots.get(call.key) == slot)
            steps, inputs = self._steps(calls, slot, results, is_list=True)
            name = next((call.name for call in calls if call.function and not isinstance(call, Part)), "blocks")
            self._tasks[slot] = Call(name, steps, inputs, lane=slot.lane)
        return self._tasks[slot]

    def _steps(
        self, calls: list[Call], taker: Hashable, results: list[str], is_list: bool
    ) -> tuple["_Steps", list[Delayed]]:
        own = {call.key: number for number, call in enumerate(calls)}
        inputs: dict[str, tuple[int, Delayed]] = {}
        steps, last_uses = [], {}
        for number, call in enumerate(calls):
            arguments, links = list(call.arguments), list[Link]()
            for place, argument in enumerate(arguments if call.function else ()):
                if not isinstance(argument, Delayed):
                    continue
                arguments[place] = None
                if argument.key in own:
                    links.append((place, own[argument.key], None))
                    last_uses[own[argument.key]] = number
                else:
                    task, at = self.source(argument, taker)
                    links.append((place, inputs.setdefault(task.key, (len(calls) + len(inputs), task))[0], at))
            steps.append((call.function, arguments, links))
        returned = [own[key] for key in results]
        for number in returned:
            last_uses.pop(number, None)
        return _Steps(steps, last_uses, returned, is_list), [task for _, task in inputs.values()]


class _Steps:
    """Runs calls in turn. Values are numbered: first those of the steps, and then the inputs."""

    def __init__(
        self,
        steps: list[tuple[Callable[..., Any] | None, list[Any], list[Link]]],
        last_uses: dict[int, int],
        returned: list[int],
        is_list: bool,
    ) -> None:
        self._steps = steps  # a function, its arguments, and where the others come from
        self._last_uses, self._returned, self._is_list = last_uses, returned, is_list

    def __call__(self, *inputs: Any) -> Any:
        values: list[Any] = [*[None] * len(self._steps), *inputs]
        for number, (function, constants, links) in enumerate(self._steps):
            arguments = list(constants)
            for place, value, at in links:
                arguments[place] = values[value] if at is None else values[value][at]
            values[number] = arguments[0] if function is None else function(*arguments)
            for _, value, _ in links:
                if self._last_uses.get(value) == number:
                    values[value] = None
        results = [values[number] for number in self._returned]
        return results if self._is_list else results[0]


class _Selection:
    def __init__(self, places: tuple[int, ...]) -> None:
        self._places = places

    def __call__(self, bundle: list[Any]) -> list[Any]:
        return [bundle[at] for at in self._places]
