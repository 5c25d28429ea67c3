"""The rules that anyone with a database could write, and that a model must beat to be worth its keep.

Each counts a user's purchases of an item once a day, and lets older days count less.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks, Delayed, literal
from gum_dask.matrix.block import Block, csr_from_parts, row_slice, rows_of
from gum_dask.matrix.events import DAY, EventBlock, Events
from gum_dask.models.base import RunScores, Scorer

FOR_EVER = float("inf")


@dataclass(frozen=True)
class SimpleRule:
    """A user's score is their own count of the item, if that has a say, plus the item's share of all counts."""

    half_life: float | None  # of all users' counts, in periods. None counts just the users of the last period
    own_half_life: float | None = None  # of a user's own counts. None where those have no say
    popularity_weight: float = 1
    skips_old: bool = False  # whether it leaves out the items that a user has had

    @property
    def buys_again(self) -> bool:
        return self.own_half_life is not None

    @property
    def is_personal(self) -> bool:
        return self.buys_again or self.skips_old

    def describe(self, period_days: int) -> str:
        """
        >>> SimpleRule(0.25, skips_old=True).describe(28)
        'the bestsellers of about the last 7 days that each user has not had'
        """
        bestsellers = f"the bestsellers of {_span(self.half_life, period_days)}"
        if not self.buys_again:
            return bestsellers + " that each user has not had" * self.skips_old
        own = "" if self.own_half_life == FOR_EVER else f" of {_span(self.own_half_life, period_days)}"
        link = "then" if self.popularity_weight < 1 else "mixed with"
        return f"each user's most bought items{own}, {link} {bestsellers}"


def _span(half_life: float | None, period_days: int) -> str:
    if half_life is None or half_life == FOR_EVER:
        return "the last period" if half_life is None else "all time"
    days = round(half_life * period_days)
    return "about the last day" if days <= 1 else f"about the last {days:,} days"


LAST_PERIOD = SimpleRule(None)
# A tie goes to the earlier rule, and the first is taken where the log is too short to choose.
_HALF_LIVES = (1, 1 / 4, 4, FOR_EVER, 1 / 16)
ONE_LIST_RULES = (*map(SimpleRule, _HALF_LIVES), LAST_PERIOD)
BUY_AGAIN_RULES = tuple(
    SimpleRule(of_all, own, weight)
    for own in (4, 1, FOR_EVER)
    for of_all, weight in ((1 / 4, 20), (own, 20), (1 / 4, 0.01))
)
NOT_HAD_RULES = tuple(SimpleRule(half_life, skips_old=True) for half_life in _HALF_LIVES)


def item_counts(
    events: Events, rules: list[SimpleRule], period: int, first_only: bool, user_weights: Blocks[np.ndarray] | None
) -> np.ndarray:
    """(rules, items): the counts of all users, in one pass. With `first_only`, only a user's first purchase counts."""
    half_lives = list(dict.fromkeys(rule.half_life for rule in rules))
    counts = events.blocks.map(_item_counts, user_weights, half_lives, events.end, period, first_only).sum()
    return counts[[half_lives.index(rule.half_life) for rule in rules]]


def _item_counts(
    block: EventBlock,
    user_weights: np.ndarray | None,
    half_lives: list[float | None],
    now: int,
    period: int,
    first_only: bool,
) -> np.ndarray:
    days, ages = _once_a_day(block, now, first_only)
    counts = np.zeros((len(half_lives), block.values.shape[1]))
    each = 1.0 if user_weights is None else user_weights[rows_of(days.values)]
    for row, half_life in zip(counts, half_lives, strict=True):
        if half_life is None:
            pairs = block.pairs(now - period, now, first_only)
            row[:] = (np.ones(pairs.shape[0]) if user_weights is None else user_weights) @ pairs
        else:
            row[:] = np.bincount(days.values.indices, each * _decayed(ages, half_life, period), len(row))
    return counts


def own_counts(block: EventBlock, half_life: float, now: int, period: int) -> Block:
    days, ages = _once_a_day(block, now)
    starts, values = np.flatnonzero(days.starts_pair()), days.values
    counts = np.add.reduceat(_decayed(ages, half_life, period), starts) if len(starts) else np.empty(0)
    pairs = csr_from_parts(counts, values.indices[starts], starts.searchsorted(values.indptr), values.shape[1])
    return Block(pairs, block.user_ids)


def _once_a_day(block: EventBlock, now: int, first_only: bool = False) -> tuple[EventBlock, np.ndarray]:
    """Each user's first purchase of an item on each day, and its age in whole days."""
    block = block.purchases()
    ages, is_first = (now - 1 - block.times) // DAY, block.starts_pair()
    counts = is_first if first_only else is_first | (np.diff(ages, prepend=-1) != 0)
    return block.where(counts), ages[counts]


def _decayed(ages: np.ndarray, half_life: float, period: int) -> np.ndarray:
    return np.exp2(-np.arange(ages.max(initial=0) + 1) * DAY / (half_life * period))[ages]


@dataclass(frozen=True, eq=False)
class RuleScorer(Scorer):
    """Its blocks hold each user's `own_counts`."""

    rule: SimpleRule
    counts: np.ndarray  # of each item, over all users

    name = "rule"
    score_type = "float64"

    def priority(self) -> np.ndarray:
        return self.counts

    def for_candidates(self, candidates: np.ndarray) -> Delayed:
        shares = self.counts / max(self.counts.sum(), 1e-300) * self.rule.popularity_weight
        return literal(_RuleScores(self.rule, shares, candidates), "rule")


@dataclass(frozen=True, eq=False)
class _RuleScores:
    rule: SimpleRule
    shares: np.ndarray
    candidates: np.ndarray

    def of_candidates(self, slots: np.ndarray) -> "_RuleScores":
        return _RuleScores(self.rule, self.shares, self.candidates[slots])

    def score(self, block: Block, rows_at_once: int) -> Iterator[RunScores]:
        n_users, slot_of = block.values.shape[0], np.full(len(self.shares), -1)
        slot_of[self.candidates] = np.arange(len(self.candidates))
        for start in range(0, n_users, rows_at_once):
            yield self._score_run(row_slice(block.values, start, min(start + rows_at_once, n_users)), slot_of)

    def _score_run(self, counts: sparse.csr_array, slot_of: np.ndarray) -> RunScores:
        dense = np.tile(self.shares[self.candidates], (counts.shape[0], 1))
        if not self.rule.is_personal:
            return RunScores(dense, sparse.csr_array(counts.shape))
        own = np.full(counts.nnz, np.nan) if self.rule.skips_old else counts.data + self.shares[counts.indices]
        slots = slot_of[counts.indices]
        dense[rows_of(counts)[slots >= 0], slots[slots >= 0]] = own[slots >= 0]
        return RunScores(dense, csr_from_parts(own, counts.indices, counts.indptr, counts.shape[1]))
