"""A summary's lists as a reader knows them: by a name, and by what each item is sent to."""

from collections import Counter

from gum_dask.log import printable
from gum_dask.records import GroupRecord, ItemRecord, SummaryRecord, offered_items
from gum_dask.report.wording import about, title, title_and_id


def names(record: SummaryRecord) -> list[str]:
    """By its categories where they tell a list from the others, and else by the item that most sets it apart."""
    by_category = [_by_category(group) for group in record["groups"]]
    found: list[str] = []
    taken: set[str] = set()
    for group, name in zip(record["groups"], by_category, strict=True):
        if name is None or by_category.count(name) > 1:
            items = sorted(group["items"], key=lambda item: (title(item) in taken, -_lead(item, group, record)))
            taken.add(title(items[0]))
            more = f" and {len(items) - 1:,} more" if len(items) > 1 else ""
            name = f"{title(items[0])}{more}" if name is None else f"{name}: {title(items[0])}{more}"
        found.append(name)
    return found


def _by_category(group: GroupRecord) -> str | None:
    """One or two that hold most of the items."""
    leading = Counter(item["category"] for item in group["items"] if "category" in item).most_common(2)
    for count in (1, 2):
        if sum(n_items for _, n_items in leading[:count]) > len(group["items"]) / 2:
            return printable(" and ".join(name for name, _ in leading[:count]))
    return None


def _lead(item: ItemRecord, group: GroupRecord, record: SummaryRecord) -> float:
    own = (item["mean"] or 0) * item["count"] / max(group["size"], 1)
    return own - (item["overall_mean"] or 0) * item["overall_count"] / record["n_users"]


def item_table(record: SummaryRecord) -> tuple[list[str], list[list[str]]]:
    """Each listed item, over all the lists that hold it."""
    offers: Counter[str] = Counter()
    hits: dict[str, float] = {}
    for item, n_sent, expected in offered_items(record):
        offers[name := title_and_id(item)] += n_sent
        hits[name] = hits.get(name, 0) + expected
    if "forecast" not in record:
        return ["Item", "Offers"], [[name, f"{count:,}"] for name, count in offers.most_common()]
    return ["Item", "Offers", "Expected hits"], [
        [name, f"{count:,}", about(hits[name])] for name, count in offers.most_common()
    ]
