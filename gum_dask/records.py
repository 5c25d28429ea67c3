"""The content of each stored JSON file. docs/formats.md says what every key holds."""

from typing import Any, NotRequired, TypedDict

Json = dict[str, Any]  # for parts whose keys depend on the options or the input
RECORD_FILES = {
    "summary": "summary.json",
    "comparison": "compare.json",
    "backtest": "backtest.json",
    "store": "store.json",
    "factors": "factors.json",
    "recommendations": "recommend.json",
    "related": "related.json",
}
ITEM_TABLE = "items.csv"


class ControlRecord(TypedDict):
    share: float
    n_users: int
    power: float
    detectable_deviations: float
    days: NotRequired[int]
    usual_hits: NotRequired[float]
    detectable_effect: NotRequired[float]
    generation: NotRequired[int]


class BudgetRecord(TypedDict):
    max_users: int | None
    selected: int
    mailed: int


class CostRecord(TypedDict):
    per_user: float
    mailed: int
    total: float
    expected_margin: NotRequired[float]
    expected_discount: NotRequired[float]
    discount: NotRequired[float]
    break_even_lift: NotRequired[float | None]
    net_effect: NotRequired[dict[str, float]]
    measure: NotRequired[str]


class OfferLimitsRecord(TypedDict):
    total: int
    items_at_most: int
    items_at_least: int
    dearest: list[Json]
    bound_covers_all_items: NotRequired[bool]


class HealthRecord(TypedDict):
    full_list_share: float
    coverage: float
    top_ten_share: float
    overlap: float | None
    sources: dict[str, int]


class SizeLimitsRecord(TypedDict):
    min_group_size: int | None
    max_group_size: int | None
    unlimited_utility: float
    cost: float


class RecentBestsellersRecord(TypedDict):
    days: int
    items: list[int | str]
    utility: NotRequired[float]


class ExclusionsRecord(TypedDict):
    input: Json | list[Json]
    unknown_ids: Json


class AssignedRecord(TypedDict):
    keep_groups: bool
    missing_items: list[int | str]
    unknown_items: int
    new_users: NotRequired[int]
    gone_users: NotRequired[int]
    recent_bestsellers: NotRequired[RecentBestsellersRecord]


class ResultRecord(TypedDict):
    """What every result's file has. Its options, seed, reading and inputs identify the job."""

    format_version: int
    package_version: str
    n_users: int
    n_items: int
    options: Json
    input: Json
    seed: NotRequired[int]
    reading: NotRequired[Json]
    side_inputs: NotRequired[list[str]]
    warnings: NotRequired[list[str]]
    dropped_rows: NotRequired[dict[str, int]]
    value_name: NotRequired[str | None]
    dates: NotRequired[dict[str, str]]
    forecast: NotRequired[Json]
    plan: NotRequired[Json]
    control: NotRequired[ControlRecord]
    budget: NotRequired[BudgetRecord]
    n_without_list: NotRequired[int]
    offers: NotRequired[OfferLimitsRecord]
    cost: NotRequired[CostRecord]
    backtest: NotRequired["BacktestRecord"]


class ItemRecord(TypedDict, total=False):
    id: int | str
    name: str
    category: str
    index: int
    total: float
    count: int
    mean: float | None
    overall_count: int
    overall_mean: float | None


class GroupRecord(TypedDict):
    group: int
    size: int
    served: int
    utility: float
    items: list[ItemRecord]
    control: NotRequired[int]


class SummaryRecord(ResultRecord, total=False):
    method: str
    n_groups: int
    items_per_group: int
    unserved: int
    total_weight: float
    served_weight: float
    utility: float
    average_item_utility: float
    top_l_utility: float
    upper_bound: float
    certified: bool
    groups: list[GroupRecord]
    top_l: list[ItemRecord]
    profile: Json | None
    members: Json
    runs: list[Json]
    seconds: float
    timed_out: bool
    predicted: bool
    has_user_ids: bool
    has_item_ids: bool
    has_item_weights: bool
    has_negative_values: bool
    explored_users: int
    moves_tried: int
    picks: list[int]
    proven_rounds: list[bool]
    nodes: int
    evaluated_itemsets: int
    holdout: Json
    previous: Json
    assigned: AssignedRecord
    recent_bestsellers: RecentBestsellersRecord
    limits: SizeLimitsRecord
    n_input_users: int
    attributes: list[Json]
    exclusions: ExclusionsRecord


class ComparisonRecord(ResultRecord, total=False):
    items_per_group: int
    methods: list[str]
    lead_method: str
    elbow: int | None
    rows: list[Json]
    holdout: Json


class BacktestRecord(ResultRecord, total=False):
    items_per_group: int
    new_items: bool
    confidence: float
    rows: list[Json]
    periods: list[Json]
    lead_way: str
    enough_groups: int | None
    best_rival: Json
    effect: Json
    left_out: dict[str, str]
    personal_bestsellers: bool
    has_lists: bool
    not_started: list[str]
    hidden_share: float
    simulated_repeats: int
    curves: Json
    lead_time: int


def judged(row: Json) -> Json:
    """A backtest's row with the figures that decide. Lists that were chosen under weights are judged under them."""
    if "weighted_hits" not in row or ("gain" in row and "weighted_gain" not in row):  # version 1 has no such gain
        return row
    return row | {name: row[f"weighted_{name}"] for name in ("hits", "gain", "low", "high") if name in row}


class StoreRecord(ResultRecord, total=False):
    n_values: int
    has_user_ids: bool
    has_item_ids: bool
    blocks: list[dict[str, int]]
    events: Json
    why_undated: str
    header: list[str] | None


class FactorsRecord(ResultRecord, total=False):
    model: str
    rank: int
    chosen: list[str]
    previous: Json
    has_user_ids: bool
    has_item_ids: bool


class RelatedRecord(ResultRecord, total=False):
    top: int
    source: str
    n_related: int
    out_layout: str


class RecommendationsRecord(ResultRecord, total=False):
    model: str
    method: str
    path: str
    path_settings: dict[str, float]
    top: int
    n_recommendations: int | None
    exact: bool
    precision: float | None
    precision_at: dict[str, float]
    precision_of_worst_tenth: float
    measured_users: int
    preparation_seconds: float
    inference_seconds: float | None
    unknown_ids: dict[str, int]
    has_user_ids: bool
    has_item_ids: bool
    out_layout: str
    id_types: dict[str, str]
    health: HealthRecord | None
    n_allowed_items: int
    utility: float
    upper_bound: float
    score_type: str
    has_sources: bool


class PipelineRecord(TypedDict, total=False):
    format_version: int
    package_version: str
    pipeline: str
    date: str
    status: str
    error: str | None
    started: str
    seconds: float
    steps: dict[str, Json]


def n_mailed(record: ResultRecord) -> int:
    """Of a summary or of recommendations: the users who are sent their list."""
    if "budget" in record:
        return record["budget"]["mailed"]
    n_control = record["control"]["n_users"] if "control" in record else 0
    return record["n_users"] - n_control - record.get("n_without_list", 0)


def n_members(record: SummaryRecord) -> int:
    """The users who are in a group, the control included."""
    return sum(group["size"] for group in record["groups"])


def offered_items(record: SummaryRecord) -> list[tuple[ItemRecord, int, float]]:
    """For each item of each list: the users who are sent it, and the sum of their values, such as expected hits."""
    found = []
    for group in record["groups"]:
        n_sent = group["size"] - group.get("control", 0)  # the control is drawn at random, so it takes its share
        for item in group["items"]:
            found.append((item, n_sent, (item["mean"] or 0) * item["count"] * n_sent / max(group["size"], 1)))
    return found
