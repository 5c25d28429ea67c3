import html

import numpy as np
import pytest

import gum_dask as gd
from gum_dask.report import charts, wording
from tests.summary.oracles import TOY

TITLES = ["<script>alert(1)</script>", "$5 & $10", "[bold]red[/bold] :smile:", "bell\x07\x1b[2J\u202e", "$\\frac$"]


@pytest.fixture(scope="module")
def summary():
    return gd.summarize(np.vstack([TOY, np.zeros((2, 5))]), 5, 4, names=TITLES)


def test_the_terminal_shows_titles_as_text(summary):
    text = repr(summary)
    assert all(title in text for title in TITLES[:3])
    assert not set(text) & set("\x07\x1b\u202e")


def test_the_chart_shows_titles_as_text(summary):
    drawing = charts.as_bytes(summary.plot(), "svg").decode()
    assert all(f">{html.escape(title)}<" in drawing for title in (*TITLES[:3], TITLES[4]))
    assert summary.plot()._repr_png_().startswith(b"\x89PNG")


def test_the_frame_has_a_row_for_each_listed_item(summary):
    frame = summary.to_frame()
    assert frame["item"].tolist() == summary.item_ids.ravel().tolist()
    assert frame["name"].tolist() == [TITLES[item] for item in frame["item"]]
    assert frame["total"].sum() == summary.utility


@pytest.mark.parametrize(
    ("utility", "bound", "expected"),
    [
        (97.49, 100, "at least 97.4% of the best possible: no summary of this size exceeds 100."),
        (99.9999, 100.000001, "at least 99.9% of the best possible: no summary of this size exceeds 100.001."),
        (-5, -4.1234567, "Proven: no summary of this size exceeds -4.12345."),
        (35, 100, "Proven: no summary of this size exceeds 100. Such a ceiling may be far above what any lists"),
        (-5, -5, "This is the best possible."),
    ],
)
def test_a_proof_is_rounded_towards_caution(utility, bound, expected):
    assert expected in wording.proof({"utility": utility, "upper_bound": bound, "certified": True})


def test_the_rounding_in_centred_data_shows_as_zero():
    values = np.random.default_rng(0).normal(size=(63, 20))
    summary = gd.summarize(values - values.mean(axis=0), 3, 2)
    assert f"+{wording.utility(summary.utility)} over one list for everyone (0)" in repr(summary)
    assert "e-1" not in repr(summary) + summary._repr_html_()
