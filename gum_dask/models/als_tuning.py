"""Choose the settings of ALS that the user has left out, one at a time, on hidden pairs."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from gum_dask.log import Progress
from gum_dask.models.block_als import Settings, State, iterate
from gum_dask.models.hidden_pairs import HiddenPairs
from gum_dask.models.products import aligned
from gum_dask.models.training_pairs import TrainingPairs

FIRST_RANK, MIN_RANK, MAX_RANK = 64, 2, 256
MAX_FACTOR_VALUES = 2**28  # of both sides together, which is 1 GB
# Stopping early is a form of regularization, so more iterations need not be better.
FIRST_ITERATIONS, LATER_ITERATIONS = 4, (6, 9, 14)
MAX_MOVES = 5  # of one setting
# A step must gain this share. Doubling the rank must gain more, since it slows every later use.
MIN_GAIN, MIN_GAIN_OF_RANK = 0.005, 0.015


Sides = tuple[np.ndarray, np.ndarray]


class Choice(NamedTuple):
    rank: int
    regularization: float
    alpha: float
    iterations: int
    as_ones: bool


class AlsTrials:
    def __init__(self, hidden: HiddenPairs, seed: int) -> None:
        self._hidden, self._seed, self._progress = hidden, seed, Progress()
        self._pairs = cache(lambda as_ones: TrainingPairs.of(hidden.as_matrix(as_ones), rank=1))
        self._qualities: dict[Choice, float] = {}
        self._last_fits: dict[Choice, Sides] = {}

    def best(self, given: Mapping[str, float], may_take_ones: bool, n_rows: int) -> Choice:
        """`n_rows` is the number of users and items in all the data."""
        shape = self._hidden.shown.shape
        max_rank = int(np.clip(MAX_FACTOR_VALUES // n_rows, 16, MAX_RANK))
        max_rank = max(min(2 ** (max_rank.bit_length() - 1), min(shape) // 2), MIN_RANK)
        first_rank = min(FIRST_RANK, 2 ** (max_rank.bit_length() - 1))
        starts = [self._first(first_rank, as_ones)._replace(**given) for as_ones in (True, False)[not may_take_ones :]]  # type: ignore[arg-type]
        best = max(starts, key=self._quality) if len(starts) > 1 else starts[0]
        for name in ("regularization", "alpha"):
            if name not in given:
                best = self._climbed(best, name, 2.5, MIN_GAIN, bool)
        # The longer runs are tried at the first rank, where they are cheap.
        iterations = best.iterations if "iterations" in given else self._with_best_iterations(best).iterations
        if "rank" not in given:
            best = self._climbed(best, "rank", 2, MIN_GAIN_OF_RANK, lambda rank: MIN_RANK <= rank <= max_rank)
        return best._replace(iterations=iterations)

    def sides(self, choice: Choice) -> Sides:
        """The factors of the tested users and of the items. They may be those of fewer iterations."""
        first = choice._replace(iterations=min(choice.iterations, FIRST_ITERATIONS))
        return self._last_fits.get(choice) or self._last_fits.get(first) or self._fitted(first)

    def _first(self, rank: int, as_ones: bool) -> Choice:
        """The sparser the matrix, the more each pair must weigh against all the missing ones."""
        values = self._hidden.shown
        weight = 1.5 / np.sqrt(values.nnz / values.shape[0] / values.shape[1])
        usual_value = 1.0 if as_ones else float(np.abs(values.data).mean())
        return Choice(rank, _rounded(2 * weight), _rounded(weight / usual_value), FIRST_ITERATIONS, as_ones)

    def _climbed(self, best: Choice, name: str, factor: float, min_gain: float, is_allowed: Callable) -> Choice:
        """Go on in the first direction that helps, for as long as it does."""
        for step in (factor, 1 / factor):
            first = best
            for _ in range(MAX_MOVES):
                value = getattr(best, name) * step
                moved = best._replace(**{name: int(value) if name == "rank" else _rounded(value)})  # type: ignore[arg-type]
                if not is_allowed(value) or self._quality(moved) <= self._quality(best) * (1 + min_gain):
                    break
                best = moved
            if best is not first:
                break
        return best

    def _with_best_iterations(self, best: Choice) -> Choice:
        states, n_done = self._states(best), 0
        for iterations in LATER_ITERATIONS:
            state, n_done = next(islice(states, iterations - n_done - 1, None)), iterations
            if (quality := self._quality_of(self._sides_of(state))) <= self._quality(best) * (1 + MIN_GAIN):
                break
            best = best._replace(iterations=iterations)
            self._qualities[best] = quality
        return best

    def _quality(self, choice: Choice) -> float:
        if choice not in self._qualities:
            self._qualities[choice] = self._quality_of(self._fitted(choice))
            self._progress.note(f"Choosing the settings: trial {len(self._qualities)} is done.")
        return self._qualities[choice]

    def _states(self, choice: Choice) -> Iterator[State]:
        return iterate(self._pairs(choice.as_ones), Settings(*choice[:3]), self._seed)

    def _fitted(self, choice: Choice) -> Sides:
        sides = self._sides_of(next(islice(self._states(choice), choice.iterations - 1, None)))
        self._last_fits = dict([*self._last_fits.items()][-1:]) | {choice: sides}
        return sides

    def _sides_of(self, state: State) -> Sides:
        users, items = (np.concatenate(side.compute()) for side in (state.users, state.items))
        return users[self._hidden.tested], items

    def _quality_of(self, sides: Sides) -> float:
        return float(self._hidden.qualities(partial(_scores, *sides))[0])


def _scores(users: np.ndarray, items: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    return [users[rows] @ aligned(items).T]


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
