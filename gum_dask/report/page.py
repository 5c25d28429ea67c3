"""report.html: one file with no script and no request, whose size does not depend on the number of users.

Cards and the heat map are HTML rather than pictures, so that long titles wrap and the text can be searched.
"""

from functools import cache
from typing import Any

from gum_dask.log import printable
from gum_dask.records import BacktestRecord, ComparisonRecord, Json, RecommendationsRecord, SummaryRecord
from gum_dask.report import backtests, campaigns, charts, decision, recommendations, versions, wording

# More groups than this are split over several heat maps, so that each fits a phone and a sheet of paper.
GROUPS_PER_HEAT_MAP = 7


def render_page(record: SummaryRecord, comparison: ComparisonRecord | None = None) -> str:
    return as_page(wording.headline(record), render_fragment(record, comparison))


def render_recommendations(record: RecommendationsRecord, details: recommendations.Details, items: list[Json]) -> str:
    """`items` are the rows of items.csv, where the offers have limits."""
    body = _templates().get_template("recommendations.html").render(record=record, details=details, items=items)
    return as_page(decision.headline(record), body)


def as_page(title: str, fragment: str) -> str:
    return str(_templates().get_template("page.html").render(title=title, body=fragment))


def render_backtest(record: BacktestRecord) -> str:
    chart = _svg(charts.backtest_figure(record)) if record.get("has_lists", True) else None
    curves = _svg(charts.budget_figure(record)) if "curves" in record else None
    return str(_templates().get_template("backtest.html").render(record=record, chart=chart, curves=curves))


def render_fragment(record: SummaryRecord, comparison: ComparisonRecord | None = None) -> str:
    """The page's body, which a notebook shows too; its styles apply to it alone."""
    n_groups = record["n_groups"]
    n_maps = -(-n_groups // GROUPS_PER_HEAT_MAP)
    spans = [range(n_groups * at // n_maps, n_groups * (at + 1) // n_maps) for at in range(n_maps)]
    curves = (
        []
        if comparison is None
        else [_svg(charts.comparison_figure(comparison, [curve])) for curve in charts.curves_of(comparison)]
    )
    page = _templates().get_template("report.html")
    return str(
        page.render(record=record, heat=wording.heat_map(record), spans=spans, comparison=comparison, curves=curves)
    )


def _svg(figure: Any) -> str:
    drawing = charts.as_bytes(figure, "svg").decode()
    return drawing[drawing.index("<svg") :]


def _shade(value: float, largest: float) -> str:
    """Blue for positive and orange for negative, both light enough for black text."""
    hue = "0 114 178" if value >= 0 else "213 94 0"
    return f"rgb({hue} / {0.62 * abs(value) / largest:.2f})"


@cache
def _templates() -> Any:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, backtests=backtests, campaigns=campaigns, shade=_shade)
    environment.globals.update(decision=decision, versions=versions, recommendations=recommendations)
    environment.filters.update(title_of=wording.title_and_id, printable=printable)
    return environment
