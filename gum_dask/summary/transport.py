"""The transportation problem with few destinations: the best assignment of users to groups of limited size.

It is a minimum-cost flow on the k groups and one more node, the *sink*, solved by successive shortest paths. The arc
from one group to another stands for the member who loses least by that move, whom a heap supplies. A group's *price*
is its node's potential: every user is always in a group where their value less its price is largest.
"""

import numpy as np

from gum_dask.compiled.kernel import kernel

# The moves form a pairing heap for each arc, by their loss. These are the columns of a move's links.
ROW, CHILD, SIBLING = range(3)


def transport(
    values: np.ndarray, counts: np.ndarray, prices: np.ndarray, min_sizes: int | np.ndarray, max_sizes: int | np.ndarray
) -> np.ndarray:
    """How many of the `counts` users of each row of `values` (rows, k) join each group.

    Any `prices` will do as a start, and they are changed to the optimal ones. The limits must be possible to meet.
    """
    n_rows, k = values.shape
    min_sizes, max_sizes = np.full(k, min_sizes, np.int64), np.full(k, max_sizes, np.int64)
    flows, groups = np.zeros((n_rows, k), np.int64), (values - prices).argmax(axis=1)
    flows[np.arange(n_rows), groups] = counts
    members = np.bincount(groups, counts, k).astype(np.int64)
    # The sink starts with the sizes that fit these prices.
    sizes = np.where(prices > 0, max_sizes, np.where(prices < 0, min_sizes, members.clip(min_sizes, max_sizes)))
    excess, potentials = np.append(members - sizes, sizes.sum() - members.sum()), np.append(prices, 0.0)
    room = (2 * n_rows + k) * k
    while excess.any():
        heaps = np.full((k, k), -1), np.empty(room), np.empty((room, 3), np.int64)
        _augment(values, flows, sizes, excess, potentials, min_sizes, max_sizes, *heaps)
        del heaps
        room *= 2
    prices[:] = np.where((sizes == min_sizes) | (sizes == max_sizes), potentials[:k] - potentials[k], 0)
    return flows


@kernel(_nrt=False)
def _meld(first: int, second: int, losses: np.ndarray, links: np.ndarray) -> int:
    if first < 0 or second < 0:
        return max(first, second)
    if losses[second] < losses[first]:
        first, second = second, first
    links[second, SIBLING], links[first, CHILD] = links[first, CHILD], second
    return first


@kernel(_nrt=False)
def _without_root(root: int, losses: np.ndarray, links: np.ndarray) -> int:
    first, pairs = links[root, CHILD], np.int64(-1)
    while first >= 0:
        second = links[first, SIBLING]
        following = links[second, SIBLING] if second >= 0 else second
        pair = _meld(first, second, losses, links)
        links[pair, SIBLING], pairs, first = pairs, pair, following
    while pairs >= 0:
        following = links[pairs, SIBLING]
        first, pairs = _meld(first, pairs, losses, links), following
    return first


@kernel(_nrt=False)
def _first_possible(root: int, members: np.ndarray, losses: np.ndarray, links: np.ndarray) -> int:
    """The heap without its first moves, as long as their users have left the group."""
    while root >= 0 and not members[links[root, ROW]]:
        root = _without_root(root, losses, links)
    return root


@kernel(_nrt=False)
def _add_moves(
    values: np.ndarray, row: int, group: int, n_moves: int, roots: np.ndarray, losses: np.ndarray, links: np.ndarray
) -> int:
    for other in range(len(roots)):
        if other != group:
            losses[n_moves], links[n_moves, ROW], links[n_moves, CHILD] = (
                values[row, group] - values[row, other],
                row,
                -1,
            )
            roots[group, other] = _meld(roots[group, other], n_moves, losses, links)
            n_moves += 1
    return n_moves


@kernel
def _augment(
    values: np.ndarray,
    flows: np.ndarray,
    sizes: np.ndarray,
    excess: np.ndarray,
    potentials: np.ndarray,
    min_sizes: np.ndarray,
    max_sizes: np.ndarray,
    roots: np.ndarray,
    losses: np.ndarray,
    links: np.ndarray,
) -> None:
    """Send users along shortest paths (Dijkstra) until no node has an excess, or the heaps are out of room."""
    k, n_moves = len(sizes), np.int64(0)
    for row in range(len(flows)):
        for group in range(k):
            if flows[row, group] and n_moves + k <= len(losses):
                n_moves = _add_moves(values, row, group, n_moves, roots, losses, links)
    distances, is_done = np.empty(k + 1), np.empty(k + 1, np.bool_)
    parents, carried = np.empty(k + 1, np.int64), np.empty(k + 1, np.int64)  # the row that moves into each group
    while n_moves + k * k <= len(losses):
        for node in range(k + 1):
            distances[node], parents[node], is_done[node] = 0.0 if excess[node] > 0 else np.inf, -1, False
        while True:
            end, nearest = -1, np.inf
            for node in range(k + 1):
                if not is_done[node] and distances[node] < nearest:
                    end, nearest = node, distances[node]
            if end < 0:
                return
            if excess[end] < 0:
                break
            is_done[end] = True
            for node in range(k + 1):
                loss, row = np.inf, -1
                if is_done[node]:
                    continue
                if max(end, node) == k:
                    is_allowed = sizes[node] > min_sizes[node] if end == k else sizes[end] < max_sizes[end]
                    if is_allowed:
                        loss = 0.0
                else:
                    move = roots[end, node] = _first_possible(roots[end, node], flows[:, end], losses, links)
                    if move >= 0:
                        loss, row = losses[move], links[move, ROW]
                distance = nearest + max(loss - potentials[end] + potentials[node], 0.0)
                if distance < distances[node]:
                    distances[node], parents[node], carried[node] = distance, end, row
        for node in range(k + 1):
            potentials[node] += max(nearest - distances[node], 0.0)
        amount, node = -excess[end], end
        while parents[node] >= 0:
            parent = parents[node]
            if max(parent, node) == k:
                amount = min(
                    amount, sizes[node] - min_sizes[node] if parent == k else max_sizes[parent] - sizes[parent]
                )
            else:
                amount = min(amount, flows[carried[node], parent])
            node = parent
        amount = min(amount, excess[node])
        excess[node] -= amount
        excess[end] += amount
        while parents[end] >= 0:
            parent = parents[end]
            if max(parent, end) == k:
                sizes[min(parent, end)] += amount if end == k else -amount
            else:
                if not flows[carried[end], end]:
                    n_moves = _add_moves(values, carried[end], end, n_moves, roots, losses, links)
                flows[carried[end], parent] -= amount
                flows[carried[end], end] += amount
            end = parent
