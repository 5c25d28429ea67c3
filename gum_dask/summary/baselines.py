"""The paper's baselines: one list for everyone, the unimproved starts, and two kinds of biclustering."""

import warnings
from dataclasses import replace

import numpy as np
from scipy import sparse

from gum_dask.blocks.memory import fits_in_memory
from gum_dask.errors import InputError, import_extra
from gum_dask.matrix.block import csr_from_parts
from gum_dask.options import SearchOptions
from gum_dask.summary.block_ops import stack
from gum_dask.summary.problem import Problem
from gum_dask.summary.records import Fit, Itemsets, Run, best_fit
from gum_dask.summary.rows import StoredRows
from gum_dask.summary.starts import smart_start, starts_for

MAX_ALTERNATIONS = 100


def top_l(problem: Problem, options: SearchOptions) -> Fit:
    return _scored(problem, [(problem.top_l,)], options)


def random(problem: Problem, options: SearchOptions) -> Fit:
    return _scored(problem, list(starts_for(problem, options)), options)


def smart(problem: Problem, options: SearchOptions) -> Fit:
    return _scored(problem, [smart_start(problem, options.n_groups, options.clock)], options)


def _scored(problem: Problem, summaries: list[Itemsets], options: SearchOptions) -> Fit:
    utilities, seconds = problem.utilities(summaries).tolist(), options.clock.elapsed
    return best_fit([(lists, Run(utility, 0, seconds)) for lists, utility in zip(summaries, utilities, strict=True)])


def coclust(problem: Problem, options: SearchOptions) -> Fit:
    import_extra("sklearn.cluster", "sklearn", "The method coclust")
    if options.n_groups == 1:
        return top_l(problem, options)
    if not fits_in_memory(12 * problem.nnz):
        raise InputError(f"coclust needs all {problem.nnz:,} values in one process's memory. Use the method search.")
    return problem.in_one_task(_coclust, options)


def _coclust(problem: Problem, options: SearchOptions) -> Fit:
    from sklearn.cluster import SpectralCoclustering
    from threadpoolctl import threadpool_limits

    rows = stack(problem.blocks.compute())
    weights = rows.weights[: rows.n_rows]
    # The spectral method reads values as edge weights, so none may be negative, and no row or column empty.
    graph = rows.values.astype(np.float64)
    graph.data -= graph.data.min(initial=0)
    live_rows, live_items = np.flatnonzero(graph.sum(axis=1) * weights), np.flatnonzero(weights @ graph)
    if min(len(live_rows), len(live_items)) < options.n_groups:
        raise InputError(
            f"coclust needs at least {options.n_groups} users and items with values, but has "
            f"{len(live_rows)} and {len(live_items)}. Ask for fewer groups."
        )
    summaries = []
    for seed in np.random.SeedSequence(options.seed).generate_state(options.restarts).tolist():
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):  # it warns of clusters that stay empty
            model = SpectralCoclustering(options.n_groups, random_state=seed).fit(graph[live_rows][:, live_items])
        lists: Itemsets = ()
        for cluster in range(options.n_groups):
            members = live_rows[model.row_labels_ == cluster]
            scores = weights[members] @ rows.values[members]
            scores[live_items[model.column_labels_ == cluster]] += 2 * np.ptp(scores) + 1  # own columns come first
            lists += (problem.rules.best_unused(scores, lists),)
        summaries.append(lists)
    return _scored(problem, summaries, options)


def kcpgc(problem: Problem, options: SearchOptions) -> Fit:
    """k times: find a submatrix with a large sum by choosing rows and columns in turn, and zero it."""
    rng, found = np.random.default_rng(options.seed), []
    for _ in range(options.restarts):
        blocks, lists, iterations = problem.blocks, Itemsets(), 0
        while len(lists) < options.n_groups:
            columns = rng.random(problem.rules.n_items) < 0.5
            for _ in range(MAX_ALTERNATIONS):
                sums, iterations = blocks.map(_sums_of_positive_rows, columns).sum(), iterations + 1
                earlier, columns = columns, sums > 0
                if np.array_equal(earlier, columns):
                    break
            lists += (problem.rules.best_unused(sums, lists),)
            zeroed = blocks.map(_zeroed, columns)
            blocks = zeroed.persist() if fits_in_memory(24 * problem.nnz) else zeroed
        found.append((lists, Run(problem.utility(lists), iterations, options.clock.elapsed)))
    return best_fit(found)


def _positive_rows(values: sparse.csr_array, columns: np.ndarray) -> np.ndarray:
    return values @ columns.astype(np.float64) > 0


def _sums_of_positive_rows(rows: StoredRows, columns: np.ndarray) -> np.ndarray:
    return (rows.weights[: rows.n_rows] * _positive_rows(rows.values, columns)) @ rows.values


def _zeroed(rows: StoredRows, columns: np.ndarray) -> StoredRows:
    values = rows.values
    inside = np.repeat(_positive_rows(values, columns), np.diff(values.indptr)) & columns[values.indices]
    return replace(rows, values=csr_from_parts(values.data * ~inside, values.indices, values.indptr, rows.n_items))
