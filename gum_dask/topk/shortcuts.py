"""The fastest way to a precision below 1: among cells, by stopping early, or exactly after all.

A pilot sample of users decides which. The shortcut is then tuned on a second sample, under all of their rules, and its
precision is measured on a third.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gum_dask.blocks import Delayed, compute, literal, persist, task
from gum_dask.topk.caps import Capped
from gum_dask.topk.cell_scan import CellScan, ScoreEstimate
from gum_dask.topk.cells import build_cells, without_screen
from gum_dask.topk.choice import PROBE_USERS, Choice, lists_of, measured
from gum_dask.topk.cost_estimates import WORK_PER_ITEM, CostEstimate, SettingRange, cheapest_shortcut
from gum_dask.topk.exact import Scan, Search
from gum_dask.topk.lists import TopK
from gum_dask.topk.markets import ByMarket
from gum_dask.topk.new_items import WithNewItems
from gum_dask.topk.precision import shares_found, surely_reached
from gum_dask.topk.queries import Queries, QueryBlock

MIN_USERS, MIN_PROBES = 5000, 250
# Tuning ends after so many tries if one has reached the target, and after three times as many in any case.
TRIES = 3


def choose_fastest(make_exact: Callable[[], Delayed], queries: Queries, top: int, target: float, seed: int) -> Choice:
    """`make_exact` gives a persisted exact search. Keep no other reference, since cells replace it in memory."""
    exact = make_exact()
    # A sample shows a precision only if it would have held several misses.
    n_probes = int(max(np.clip(queries.size / 40, MIN_PROBES, PROBE_USERS), 5 / (1 - target)))
    if queries.size < max(MIN_USERS, 10 * n_probes):
        return Choice(exact)
    pilots = queries.spaced(int(np.clip(queries.size / 150, 50, 300)))
    cost = compute(task(_estimate_costs, exact, pilots, top, queries.size, target, seed))
    if cost is None:
        return Choice(exact)

    probes = queries.sample(n_probes + max(n_probes // 2, MIN_PROBES), seed)
    truth = lists_of(exact, probes, top)
    exact_work = truth.work * n_probes / len(probes)
    if cost.layout is None:
        path, search, settings = "early-stop", exact, {}
    else:
        exact = persist(task(_with_scans, exact, _without_screen_if_largest))
        search = persist(task(_in_cells, exact, literal(cost, "cost")))
        path, settings = "cells", {"cells": cost.layout.n_cells, "slope": cost.slope}
    del exact

    def search_at(setting: float) -> Delayed:
        return task(_with_scans, search, partial(_set, path, cost.slope, setting))

    setting, work = _tune(search_at, cost.settings_range, probes[:n_probes], truth[:n_probes], target)
    if work > 0.9 * exact_work - 0.1 * n_probes * top * WORK_PER_ITEM:
        if path == "early-stop":
            return Choice(search)
        search = literal(None)
        return Choice(make_exact())
    settings["slack" if path == "cells" else "trust"] = round(setting, 4)
    choice = Choice(persist(search_at(setting)), path, settings)
    return measured(choice, probes[n_probes:], truth[n_probes:])


def _tune(
    search_at: Callable[[float], Delayed], settings_range: SettingRange, users: QueryBlock, truth: TopK, target: float
) -> tuple[float, float]:
    """The lowest setting tried that confidently reaches the target, and its work. Both are infinite if none does."""
    setting, step, too_low, enough, work = settings_range.start, settings_range.step, -np.inf, np.inf, np.inf
    previous = None
    for number in range(1, 3 * TRIES + 1):
        lists = lists_of(search_at(setting), users, truth.items.shape[1])
        excess = (1 - surely_reached(shares_found(lists, truth))) / (1 - target)
        if excess <= 1:
            enough, work = setting, lists.work
        else:
            too_low = setting
        if too_low >= settings_range.end or 0.88 <= excess <= 1 or (number >= TRIES and np.isfinite(enough)):
            break
        if previous is not None:
            fall = np.log(previous[1] / excess) / (setting - previous[0])
            step = 1 / np.clip(fall, 0.25 / step, 4 / step)
        previous = setting, excess
        setting = min(setting + step * np.log(excess / 0.94), settings_range.end)
        if not too_low < setting < enough:
            setting = (too_low + enough) / 2
    return float(enough), work


def _with_scans(search: Any, change: Callable[[Any, bool], Any]) -> Any:
    """The search with `change` applied to each scan in it, which is told whether that is the largest."""
    if isinstance(search, WithNewItems):
        return replace(search, search=_with_scans(search.search, change))
    if isinstance(search, Capped):
        return replace(search, search=_with_scans(search.search, change))
    if isinstance(search, ByMarket):
        largest = max(search.scans, key=lambda scan: len(scan.catalogue.factors), default=None)
        return replace(search, scans=[change(scan, scan is largest) for scan in search.scans])
    return change(search, True) if isinstance(search, Scan | CellScan) else search


def _estimate_costs(
    exact: Search, pilots: QueryBlock, top: int, n_users: int, target: float, seed: int
) -> CostEstimate | None:
    largest: list[Scan] = []

    def note(scan: Scan, is_largest: bool) -> Scan:
        if is_largest:
            largest.append(scan)
        return scan

    _with_scans(exact, note)
    if not largest:
        return None
    return cheapest_shortcut(largest[0], QueryBlock(pilots.factors, seen=pilots.seen), top, n_users, target, seed)


def _without_screen_if_largest(scan: Scan, is_largest: bool) -> Scan:
    return replace(scan, catalogue=without_screen(scan.catalogue)) if is_largest else scan


def _in_cells(exact: Search, cost: CostEstimate) -> Search:
    def change(scan: Scan, is_largest: bool) -> Search:
        assert cost.layout is not None
        centres = cost.centres if is_largest else cost.layout.centres(scan.catalogue)
        if centres is None:
            return scan
        catalogue, cells, earlier_slots = build_cells(scan.catalogue, centres)
        listed_reach = min(cost.listed_length / catalogue.longest, 1.0)
        return CellScan(catalogue, cells, ScoreEstimate(), listed_reach, scan.scan_rules.reordered(earlier_slots))

    return _with_scans(exact, change)


def _set(path: str, slope: float, setting: float, scan: Scan | CellScan, _is_largest: bool) -> Search:
    if isinstance(scan, CellScan):
        return replace(scan, estimate=ScoreEstimate(slope, setting))
    return replace(scan, trust=max(setting, 0.0)) if path == "early-stop" else scan
