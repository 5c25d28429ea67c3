"""The fastest way to a precision below 1: among cells, by stopping early, or exactly after all.

A pilot picks the shortcut. It is tuned on other users, under all of their rules, and measured on yet others.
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
from gum_dask.topk.exact import Scan, Search
from gum_dask.topk.lists import TopK
from gum_dask.topk.markets import ByMarket
from gum_dask.topk.new_items import WithNewItems
from gum_dask.topk.precision import shares_found, surely_reached
from gum_dask.topk.prospects import WORK_PER_ITEM, Dial, Prospect, best_prospect
from gum_dask.topk.queries import Queries, QueryBlock

LEAST_USERS, LEAST_PROBES = 5000, 250
# Tuning ends after so many tries if one has reached the target, and after three times as many in any case.
TRIES = 3


def choose_fastest(make_exact: Callable[[], Delayed], queries: Queries, top: int, target: float, seed: int) -> Choice:
    """`make_exact` gives a kept exact search. Nobody else may hold it, since cells take its place in memory."""
    exact = make_exact()
    # A sample shows a precision only if it would have held several misses.
    n_probes = int(max(np.clip(queries.size / 40, LEAST_PROBES, PROBE_USERS), 5 / (1 - target)))
    if queries.size < max(LEAST_USERS, 10 * n_probes):
        return Choice(exact)
    pilots = queries.spaced(int(np.clip(queries.size / 150, 50, 300)))
    prospect = compute(task(_prospect, exact, pilots, top, queries.size, target, seed))
    if prospect is None:
        return Choice(exact)

    probes = queries.sample(n_probes + max(n_probes // 2, LEAST_PROBES), seed)
    truth = lists_of(exact, probes, top)
    exact_work = truth.work * n_probes / len(probes)
    if prospect.layout is None:
        path, plan, settings = "early-stop", exact, {}
    else:
        exact = persist(task(_with_scans, exact, _without_screen_if_largest))
        plan = persist(task(_in_cells, exact, literal(prospect, "prospect")))
        path, settings = "cells", {"cells": prospect.layout.n_cells, "slope": prospect.slope}
    del exact

    def plan_at(setting: float) -> Delayed:
        return task(_with_scans, plan, partial(_set, path, prospect.slope, setting))

    setting, work = _tune(plan_at, prospect.dial, probes[:n_probes], truth[:n_probes], target)
    if work > 0.9 * exact_work - 0.1 * n_probes * top * WORK_PER_ITEM:
        if path == "early-stop":
            return Choice(plan)
        plan = literal(None)
        return Choice(make_exact())
    settings["slack" if path == "cells" else "trust"] = round(setting, 4)
    choice = Choice(persist(plan_at(setting)), path, settings)
    return measured(choice, probes[n_probes:], truth[n_probes:])


def _tune(
    plan_at: Callable[[float], Delayed], dial: Dial, users: QueryBlock, truth: TopK, target: float
) -> tuple[float, float]:
    """The lowest setting tried that confidently reaches the target, and its work. That is infinite if none does."""
    setting, step, too_low, enough, work = dial.start, dial.step, -np.inf, np.inf, np.inf
    previous = None
    for number in range(1, 3 * TRIES + 1):
        lists = lists_of(plan_at(setting), users, truth.items.shape[1])
        excess = (1 - surely_reached(shares_found(lists, truth))) / (1 - target)
        if excess <= 1:
            enough, work = setting, lists.work
        else:
            too_low = setting
        if too_low >= dial.end or 0.88 <= excess <= 1 or (number >= TRIES and np.isfinite(enough)):
            break
        if previous is not None:
            fall = np.log(previous[1] / excess) / (setting - previous[0])
            step = 1 / np.clip(fall, 0.25 / step, 4 / step)
        previous = setting, excess
        setting = min(setting + step * np.log(excess / 0.94), dial.end)
        if not too_low < setting < enough:
            setting = (too_low + enough) / 2
    return float(enough), work


def _with_scans(search: Any, change: Callable[[Any, bool], Any]) -> Any:
    """The search with `change` applied to each scan in it, which is told whether that is the largest."""
    if isinstance(search, WithNewItems):
        return replace(search, search=_with_scans(search.search, change))
    if isinstance(search, Capped):
        return replace(search, plan=_with_scans(search.plan, change))
    if isinstance(search, ByMarket):
        largest = max(search.scans, key=lambda scan: len(scan.catalogue.factors), default=None)
        return replace(search, scans=[change(scan, scan is largest) for scan in search.scans])
    return change(search, True) if isinstance(search, Scan | CellScan) else search


def _prospect(exact: Search, pilots: QueryBlock, top: int, n_users: int, target: float, seed: int) -> Prospect | None:
    largest: list[Scan] = []

    def note(scan: Scan, is_largest: bool) -> Scan:
        if is_largest:
            largest.append(scan)
        return scan

    _with_scans(exact, note)
    if not largest:
        return None
    return best_prospect(largest[0], QueryBlock(pilots.factors, seen=pilots.seen), top, n_users, target, seed)


def _without_screen_if_largest(scan: Scan, is_largest: bool) -> Scan:
    return replace(scan, catalogue=without_screen(scan.catalogue)) if is_largest else scan


def _in_cells(exact: Search, prospect: Prospect) -> Search:
    def change(scan: Scan, is_largest: bool) -> Search:
        assert prospect.layout is not None
        centres = prospect.centres if is_largest else prospect.layout.centres(scan.catalogue)
        if centres is None:
            return scan
        catalogue, cells, earlier_slots = build_cells(scan.catalogue, centres)
        listed_reach = min(prospect.listed_length / catalogue.longest, 1.0)
        return CellScan(catalogue, cells, ScoreEstimate(), listed_reach, scan.scan_rules.reordered(earlier_slots))

    return _with_scans(exact, change)


def _set(path: str, slope: float, setting: float, scan: Scan | CellScan, _is_largest: bool) -> Search:
    if isinstance(scan, CellScan):
        return replace(scan, estimate=ScoreEstimate(slope, setting))
    return replace(scan, trust=max(setting, 0.0)) if path == "early-stop" else scan
