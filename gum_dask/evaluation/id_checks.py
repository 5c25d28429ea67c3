"""Ids that have stopped matching. A user whom the log no longer knows would count as having bought nothing."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gum_dask.errors import InputError
from gum_dask.matrix.aligning import aligned_figures
from gum_dask.matrix.events import EventBlock, Events
from gum_dask.matrix.ids.arrays import as_text, positions_of
from gum_dask.matrix.ids.axis import SAMPLED_IDS
from gum_dask.matrix.ids.loose import MIN_RESPELT_SHARE, loose_matches
from gum_dask.matrix.ids.order import is_sampled
from gum_dask.matrix.mailing import Mailing
from gum_dask.models.period import Period
from gum_dask.trace import warn

# The result's users are missed if they come back at less than this share of the usual rate, and enough were expected.
MAX_RETURN_SHARE, MIN_EXPECTED_USERS = 0.5, 30
# An item with so many expected buyers does not go unsold by chance. This share of the listed items' sales matters.
MIN_EXPECTED_BUYERS, MIN_VANISHED_SHARE = 10, 0.1


def check_ids(mailing: Mailing, log: Events, period: Period) -> None:
    if len(mailing.item_ids):
        log.item_axis.locate([str(item) for item in mailing.item_ids], "the result", unknown="ignore")
        _check_item_spellings(mailing, log, period)
        _warn_of_vanished_items(mailing, log, period)
    is_active = log.blocks.map(_is_active, period, 0).persist()
    is_ours = aligned_figures(mailing.id_blocks.map(_ones), mailing.user_axis, log.user_axis, 1).persist()
    counts = is_active.map(_count_users, is_ours).sum()
    _check_user_spellings(
        mailing, log.id_blocks.map(_strangers, is_active, is_ours, SAMPLED_IDS / log.shape[0]).compute()
    )
    if not counts[-1]:
        log.user_axis.report_unknown(mailing.ranks(), "the result", 0, "ignore", False)
    # Ids that change within the period show only at its end.
    late = log.blocks.map(_is_active, period, period.length * 2 // 3).map(_count_users, is_ours).sum()
    for own, when in ((counts, "the period"), (late, "the period's last third")):
        if _are_users_missed(own) or not counts[3]:
            warn(
                f"Only {own[3]:,} of the {own[0]:,} users of {when} are in the result, which is far fewer than usually "
                "come back. If their ids have changed, the hits and the effect are too low. Check the log's user ids."
            )
            break


def _are_users_missed(counts: np.ndarray) -> bool:
    n_now, n_last, n_earlier, _, n_ours_last, n_ours_back, n_back_then, _ = counts.tolist()
    expected = n_ours_last * n_back_then / max(n_earlier, 1) * min(n_now / max(n_last, 1), 1)
    return bool(expected >= MIN_EXPECTED_USERS and n_ours_back < MAX_RETURN_SHARE * expected)


def _warn_of_vanished_items(mailing: Mailing, log: Events, period: Period) -> None:
    """Listed items that sold well stop altogether, while items that nobody had bought sell about as much."""
    spans = (period.start, period.end), (period.start - period.length, period.start), (log.start, period.start)
    now, last, ever = (log.count_users(*span) for span in spans)
    listed = positions_of([str(item) for item in mailing.item_ids], log.item_ids)
    listed = listed[listed >= 0]
    expected = last[listed] * min(now.sum() / max(last.sum(), 1), 1)
    has_vanished = (now[listed] == 0) & (expected >= MIN_EXPECTED_BUYERS)
    if MIN_VANISHED_SHARE * expected.sum() < expected[has_vanished].sum() <= 2 * now[ever == 0].sum():
        warn(
            f"{has_vanished.sum():,} listed item(s) that sold well before, such as "
            f"{str(log.item_ids[listed[has_vanished][0]])!r}, have no event in the period, while new ids have. If "
            "items were renumbered, the hits and the effect are too low. Give them their old ids in the log."
        )


def _ones(ids: pa.Array) -> np.ndarray:
    return np.ones((len(ids), 1))


def _is_active(block: EventBlock, period: Period, skipped: int) -> np.ndarray:
    """(3, users): whether they have a purchase in the period, in the last one, and in the one before that.

    The start of each is `skipped`.
    """
    starts = (period.start - back * period.length for back in range(3))
    return np.array([_has_pairs(block.pairs(since + skipped, since + period.length)) for since in starts])


def _has_pairs(pairs: sparse.csr_array) -> np.ndarray:
    return np.diff(pairs.indptr) > 0


def _count_users(is_active: np.ndarray, in_result: np.ndarray) -> np.ndarray:
    (now, last, earlier), ours = is_active, in_result[:, 0] > 0
    return np.sum([now, last, earlier, ours & now, ours & last, ours & last & now, earlier & last, ours], axis=1)


def _strangers(ids: pa.Array, is_active: np.ndarray, in_result: np.ndarray, share: float) -> tuple[pa.Array, int]:
    """Of a sample of the period's users: those whom the result lacks, and the size of the sample."""
    is_drawn = is_active[0] & is_sampled(ids, share)
    return as_text(ids.filter(is_drawn & (in_result[:, 0] == 0))), int(is_drawn.sum())


def _check_user_spellings(mailing: Mailing, samples: list[tuple[pa.Array, int]]) -> None:
    strangers, users = pa.concat_arrays([ids for ids, _ in samples]), mailing.user_axis
    if len(strangers) and len(alike := users.spelt_like(strangers)) and not users.tells_spellings_apart():
        _refuse_respelt("user", strangers, alike, sum(size for _, size in samples))


def _check_item_spellings(mailing: Mailing, log: Events, period: Period) -> None:
    """Only for listed items that no longer sell under their own spelling: a shop may well have both 85a and 85A."""
    listed = pa.array([str(item) for item in mailing.item_ids])
    now, before = (log.count_users(*span) for span in ((period.start, period.end), (log.start, period.start)))
    has_stopped = np.r_[now, 0][positions_of(listed, log.item_ids)] == 0
    is_known = np.r_[before, 0][positions_of(listed, log.item_ids)] > 0
    # Either the whole log spells an item otherwise, or the other spelling came with the period.
    for ours, theirs in ((has_stopped & ~is_known, now > 0), (has_stopped & is_known, (now > 0) & (before == 0))):
        others = as_text(log.item_ids[theirs].tolist() or pa.array([], pa.string()))
        _refuse_respelt("item", others.filter(pc.invert(pc.is_in(others, listed))), listed.filter(ours), len(listed))


def _refuse_respelt(noun: str, in_log: pa.Array, in_result: pa.Array, n_checked: int) -> None:
    if not (len(in_log) and len(in_result)):
        return
    matches = loose_matches(in_log, in_result)
    if len(matches.given) > MIN_RESPELT_SHARE * n_checked:
        raise InputError(
            f"The log spells {noun} ids otherwise than the result does, as {in_log[int(matches.given[0])].as_py()!r} "
            f"for {in_result[int(matches.known[0])].as_py()!r}, so their events would not count. Export the ids as "
            "text, as they were when the result was made."
        )
