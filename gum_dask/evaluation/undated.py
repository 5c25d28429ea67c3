"""Score lists on a table without dates, all of whose pairs count."""

from dataclasses import replace
from typing import Any

from scipy import sparse

from gum_dask.evaluation.effects import measure
from gum_dask.evaluation.id_checks import check_ids
from gum_dask.evaluation.scoreboard import BASELINE, Key, Scoreboard, beside_baseline
from gum_dask.evaluation.sent import Sent
from gum_dask.io.plan_folder import BESTSELLER_PAIRS
from gum_dask.matrix.aligning import aligned_rows
from gum_dask.matrix.block import Block, common_entries
from gum_dask.matrix.dataset import Dataset
from gum_dask.matrix.dated import on_one_day
from gum_dask.matrix.events import DAY, Events
from gum_dask.matrix.mailing import Mailing
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.period import Period
from gum_dask.models.popular import NOT_HAD_RULE, Bestsellers
from gum_dask.options import EvaluateOptions, RecommendOptions, RuleOptions
from gum_dask.planning.money import item_discounts
from gum_dask.planning.outcomes import Outcomes
from gum_dask.planning.personal.plan import PersonalPlan
from gum_dask.records import BacktestRecord, Json
from gum_dask.trace import Trace, muted, warn

_RESULT = Key("result")
MAX_KNOWN_SHARE = 0.1
# The baseline goes to the users whom the result mails, whatever chose those.
_NOT_FOR_BASELINE = ("only_users", "exclude_users", "max_users", "control", "discount", "exclude_recent", "names")


def score_on_pairs(
    sent: Sent, test: Matrix, rules: RuleOptions, options: EvaluateOptions, trace: Trace
) -> BacktestRecord:
    log, mailing = on_one_day(test), sent.mailing
    if "files" in test.source and test.source["files"] == sent.record.get("input", {}).get("files"):
        warn("The result was made from this very input, so this is no test. Give pairs that it has not seen.")
    check_ids(mailing, log, Period.between(0, DAY, 0))
    board = Scoreboard.of(log, sent.size, rules.without(["new_items"]))
    ways, happened = {_RESULT: mailing}, board.what_happened(0, DAY)
    if not sent.is_shared and (past := _past_of(sent)) is not None:
        _warn_of_known_pairs(past, log)
        with muted():
            ways = {BASELINE: _not_had(past, sent, rules), **ways}
    n_items = sent.record.get("n_items", log.shape[1])
    rows: list[Json] = [
        {"way": key.way, **board.add(key, each, happened, n_items), "lists": each.lists} for key, each in ways.items()
    ]
    if BASELINE in ways:
        rows = [beside_baseline(row, rows[0]) for row in (rows[0] | {"rule": NOT_HAD_RULE}, rows[1])]
    table = [
        {"way": key.way, "n_groups": sent.record.get("n_groups"), **each}
        for key, each in board.results().figures.items()
    ]
    discounts = None if rules.discount is None else item_discounts(rules.discount, log.item_ids)
    outcomes = Outcomes(mailing, log, 0, DAY, 0, False, board.item_weights, discounts)
    found = measure(
        outcomes, options.given.get("cost_per_user", sent.plan.options.get("cost_per_user")), sent.has_lists
    )
    record: Any = board.record(trace, options.given, [{"n_users": sum(mailing.block_rows), "rows": rows}], table)
    del record["dates"]
    record |= {"lead_way": _RESULT.way, "enough_groups": None}
    record |= {} if found.effects is None else {"effect": found.effects, "value_name": log.value_name}
    return record | ({} if found.cost is None else {"cost": found.cost})


def _past_of(sent: Sent) -> Matrix | None:
    """What the result knows of who has had what. With factors, that is the pairs that it excluded."""
    side = sent.plan.side_files.get(BESTSELLER_PAIRS) or sent.plan.side_files.get("exclude_pairs")
    return side.matrices[0] if side is not None and len(side.matrices) == 1 else None


def _warn_of_known_pairs(past: Matrix, test: Events) -> None:
    """Among the items that `past` covers."""
    pairs = aligned_rows(test.pairs(), test.user_axis, test.item_ids, past.user_axis, past.item_ids)
    n_known, n_tested = past.blocks.map(_count_known, pairs).sum()
    if n_known > MAX_KNOWN_SHARE * n_tested:
        warn(
            f"The users already had about {n_known / n_tested:.0%} of the test pairs when the lists were made. No list "
            "holds those, so the recall is too low. Give only the pairs that were held out."
        )


def _count_known(had: Block, tested: sparse.csr_array) -> tuple[int, int]:
    return len(common_entries(tested, had.values)), tested.nnz


def _not_had(past: Matrix, sent: Sent, rules: RuleOptions) -> Mailing:
    mailing, pairs = sent.mailing, past.blocks.map(getattr, "values")
    counts = Bestsellers.counts(past)
    pairs = aligned_rows(pairs, past.user_axis, past.item_ids, mailing.user_axis, past.item_ids)
    own = replace(past, blocks=pairs.map(Block, mailing.id_blocks).persist(), block_rows=mailing.block_rows)
    given = {name: value for name, value in rules.given.items() if name in RecommendOptions.declared}
    options = RecommendOptions().changed(**given, top=sent.size).without(_NOT_FOR_BASELINE)
    plan = PersonalPlan(options, model=Bestsellers(tuple(counts.tolist())), is_replay=True)
    return plan.mailing(Dataset(own)).with_status(is_selected=mailing.mask("is_mailed"))
