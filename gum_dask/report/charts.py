"""Matplotlib figures. The import is slow, so it waits until one is drawn; no global state of pyplot is touched."""

import io
import textwrap
import warnings
from itertools import cycle
from typing import TYPE_CHECKING, Any

from gum_dask.errors import InputError
from gum_dask.records import BacktestRecord, ComparisonRecord, Json, SummaryRecord, judged
from gum_dask.report import wording
from gum_dask.report.backtests import hits_name, is_measure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart under colour blindness. Markers and dashes repeat the distinction.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "os^DvPX*<>"
DASHES = ("-", "--", "-.", ":")
CURVES = {
    "average_item_utility": "Average item utility",
    "seconds": "Seconds",
    "holdout": "Utility per held-out user, with hindsight",
}


def _figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure

    class NotebookFigure(Figure):
        def _repr_png_(self) -> bytes:  # without pyplot, Jupyter does not know how to show a figure
            return as_bytes(self, "png")

    return NotebookFigure(figsize=(width, height), layout="constrained")


def as_bytes(figure: "Figure", kind: str) -> bytes:
    from matplotlib import rc_context

    buffer = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gum-dask"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
        figure.savefig(buffer, format=kind, dpi=130, metadata=blank)
    return buffer.getvalue()


def summary_figure(record: SummaryRecord) -> "Figure":
    heat = wording.heat_map(record)
    if heat is None:
        raise InputError(f"{wording.headline(record)} are too many for a heat map. Use to_frame().")
    groups = record["groups"]
    figure = _figure(5 + 0.55 * len(groups), 2.8 + 0.28 * len(heat.items))
    sizes, cells = figure.subplots(2, sharex=True, height_ratios=[1.3, 0.4 + 0.28 * len(heat.items)])
    bars = sizes.bar(range(len(groups)), [group["size"] for group in groups], color=COLOURS[0])
    sizes.bar_label(bars, fmt="{:,.0f}", fontsize=8)
    sizes.set(ylabel="Users", yticks=[], ymargin=0.2)
    sizes.spines[["top", "right", "left"]].set_visible(False)
    figure.suptitle(f"{wording.headline(record)}, {record['unserved']:,} unserved")

    signed = any(value < 0 for row in heat.values for value in row)
    scale: dict[str, Any] = {
        "cmap": "RdBu" if signed else "Blues",
        "vmin": -heat.largest if signed else 0,
        "vmax": heat.largest,
    }
    figure.colorbar(cells.imshow(heat.values, aspect="auto", **scale), ax=cells, label="Mean per served member")
    for row, (values, listed) in enumerate(zip(heat.values, heat.listed, strict=True)):
        for column in (column for column, held in enumerate(listed) if held):
            colour = "white" if abs(values[column]) > 0.55 * heat.largest else "black"
            cells.text(column, row, wording.figure(values[column], 2), ha="center", va="center", color=colour, size=8)
    titles = [textwrap.fill(wording.title(item), 45, max_lines=2, placeholder="…") for item in heat.items]
    cells.set_yticks(range(len(titles)), titles, parse_math=False, fontsize=8)  # a title's $ is no formula
    cells.set(xticks=range(len(groups)), xlabel="Group (a number marks a listed item)")
    return figure


def curves_of(record: ComparisonRecord) -> list[str]:
    return [name for name in CURVES if name != "holdout" or "holdout" in record]


def comparison_figure(record: ComparisonRecord, curves: list[str]) -> "Figure":
    """One panel for each of `curves`, over k."""
    figure = _figure(4.6 * len(curves), 3.9)
    panels = figure.subplots(1, len(curves), squeeze=False)[0]
    for axes, curve in zip(panels, curves, strict=True):
        _draw_curves(axes, record, curve)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3 * len(curves), frameon=False
    )
    return figure


def _draw_curves(axes: "Axes", record: ComparisonRecord, curve: str) -> None:
    for method, colour, marker, dash in zip(record["methods"], cycle(COLOURS), cycle(MARKERS), cycle(DASHES)):
        rows = [row for row in record["rows"] if row["method"] == method and row["utility"] is not None]
        ks, values = [row["k"] for row in rows], [row[curve] for row in rows]
        if curve == "holdout":
            low, high, values = ([value[key] for value in values] for key in ("low", "high", "mean"))
            if method == record["lead_method"]:  # more bands than one would hide each other
                axes.fill_between(ks, low, high, color=colour, alpha=0.12, linewidth=0)
        axes.plot(ks, values, linestyle=dash, color=colour, marker=marker, markersize=4, label=method)
    label, marked = ("enough", record["holdout"]["enough_groups"]) if curve == "holdout" else ("elbow", record["elbow"])
    if marked not in (None, record["rows"][-1]["k"]) and curve != "seconds":
        _mark(axes, label, marked)
    axes.set(xlabel="Groups (k)", ylabel=CURVES[curve], yscale="log" if curve == "seconds" else "linear")
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.spines[["top", "right"]].set_visible(False)


def backtest_figure(record: BacktestRecord) -> "Figure":
    """Each way's hits, with the interval of its gain: as bars, or as curves over k where there are several."""
    rows, figure = [judged(row) for row in record["rows"]], _figure(6.4, 3.6)
    axes, name = figure.subplots(), hits_name(rows[0]).capitalize()
    ways = list(dict.fromkeys(row["way"] for row in rows))

    def ends(row: Json) -> list[float]:
        if row["low"] is None or row["hits"] <= 0:
            return [row["hits"]] * 2
        return [row["hits"] * (1 + row[end]) / (1 + row["gain"]) for end in ("low", "high")]

    if len(rows) == len(ways):
        colours = [COLOURS[0] if way == record["lead_way"] else "#9aa5af" for way in ways]
        axes.barh(ways, [row["hits"] for row in rows], 0.65, color=colours)
        for at, row in enumerate(rows):
            low, high = ends(row)
            axes.plot([low, high], [at, at], color="black", linewidth=1.2)
            gain = "" if is_measure(record, row["way"]) or row["gain"] is None else f" ({row['gain']:+z.0%})"
            axes.annotate(f"{row['hits']:,.0f}{gain}", (high, at), (5, 0), textcoords="offset points", va="center")
        axes.set(
            xlabel=f"{name}, with the 95% interval of the gain over the baseline",
            xmargin=0.28,
            ylim=(len(ways) - 0.5, -0.5),
        )
        axes.xaxis.set_major_formatter("{x:,.0f}")
        figure.set_figheight(1 + 0.45 * len(ways))
    else:
        for way, colour, marker, dash in zip(ways, cycle(COLOURS), cycle(MARKERS), cycle(DASHES)):
            own = [row for row in rows if row["way"] == way]
            ks = [row["n_groups"] for row in own]
            axes.plot(
                ks, [row["hits"] for row in own], linestyle=dash, color=colour, marker=marker, markersize=4, label=way
            )
            if way == record["lead_way"]:
                lows, highs = zip(*map(ends, own), strict=True)
                axes.fill_between(ks, lows, highs, color=colour, alpha=0.15, linewidth=0)
        enough = record["enough_groups"]
        if enough not in (None, rows[-1]["n_groups"]):
            _mark(axes, "enough", enough)
        axes.set(xlabel="Groups (k)", ylabel=name, ylim=(0, None))
        axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        figure.legend(loc="outside right center", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def budget_figure(record: BacktestRecord) -> "Figure":
    """Hits against the share of users mailed, for each way at the k that the report leads with."""
    curves, figure = record["curves"], _figure(6.4, 3.6)
    axes = figure.subplots()
    shown = [way for way in curves["ways"] if way["n_groups"] in (None, record["enough_groups"])]
    for way, colour, marker, dash in zip(shown, cycle(COLOURS), cycle(MARKERS), cycle(DASHES)):
        points = [0, *curves["shares"]], [0, *way["hits"]]
        axes.plot(*points, linestyle=dash, color=colour, marker=marker, markersize=4, label=way["way"])
    _mark(axes, "budget", curves["budget"])
    axes.set(xlabel="Share of the users who are mailed", ylabel="Hits", xlim=(0, None), ylim=(0, None))
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    return figure


def _mark(axes: "Axes", label: str, k: Any) -> None:
    axes.axvline(k, color="grey", linewidth=0.8, zorder=0)
    axes.annotate(label, (k, 1.01), xycoords=("data", "axes fraction"), color="dimgrey", ha="center")
