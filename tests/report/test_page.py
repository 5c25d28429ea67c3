"""report.html in a real browser."""

import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import gum_dask as gd
from tests.conftest import missing, slow_except
from tests.logs import day, shop

HOSTILE = ["<script>alert(1)</script>", "$5 & $10", "x" * 150, "A very long title " * 12, "東京物語 {{ 7*7 }}"]
CUT_OFF = """() => [...document.querySelectorAll('.gum *:not(svg *):not(style)')].filter(element =>
    element.getBoundingClientRect().right > document.documentElement.clientWidth + 1
    || element.clientWidth && element.scrollWidth > element.clientWidth + 1
).map(element => element.outerHTML.slice(0, 100))"""


def values(n_users=200):
    return np.random.default_rng(0).lognormal(0, 3, (n_users, 60)) - 1


TITLES = [f"{HOSTILE[at % len(HOSTILE)]} {at}" for at in range(60)]
ORDERS, ITEMS = shop(), sorted(set(shop().item))


def campaign():
    users = sorted(set(ORDERS.user))
    people = pd.DataFrame({"user": users, HOSTILE[0]: np.resize(HOSTILE, len(users)), HOSTILE[2]: 1e9})
    given = {"names": dict(zip(ITEMS, TITLES, strict=False)), "user_attributes": people, "where": f"item!={HOSTILE[2]}"}
    return gd.summarize(
        ORDERS, 3, 9, min_group_size=9, control=0.3, until=day(40), restarts=1, duplicates="sum", **given
    )


def decided(job):
    plan = {"forecast": "7d", "backtest": 1, "control": 0.2, "cost_per_user": 0.5, "max_users": 0.8, "max_offers": 0.3}
    by_item = {"names": dict(zip(ITEMS, TITLES, strict=False)), "item_weights": dict.fromkeys(ITEMS, 3)}
    orders = ORDERS.assign(user=HOSTILE[0] + ORDERS.user.astype(str))
    return job(orders, **plan, **by_item, categories=dict(zip(ITEMS, np.resize(HOSTILE, len(ITEMS)), strict=True)))


RESULTS = {
    "20 groups": lambda: gd.summarize(values(), 20, 3, method="kmax", names=TITLES, holdout=0.3, certify=True),
    "30 items": lambda: gd.summarize(values(), 3, 30, method="kmax", names=TITLES),
    "comparison": lambda: gd.compare(
        values(), "1-4", 30, methods="kmm,kma,top-l,stochastic-greedy:0.9", names=TITLES, holdout=0.3
    ),
    "forecast": lambda: gd.summarize(
        ORDERS, 3, 9, method="kmax", forecast="7d", names=dict(zip(ITEMS, TITLES, strict=False))
    ),
    "backtest": lambda: gd.backtest(ORDERS, "7d", 2, 3, ways="kmeans,personal", item_weights={"i01": 2}),
    "campaign": lambda: campaign(),
    "backtest of a mailing": lambda: gd.evaluate(campaign(), ORDERS),
    "backtest over k": lambda: gd.backtest(ORDERS, "7d", "1-3", 3, cuts=1, ways="kmeans"),
    "personal lists": lambda: decided(gd.recommend),
    "mailers": lambda: decided(partial(gd.summarize, n_groups=2, restarts=1)),
}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        missing("no Chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=quiet) as started:
        yield started


@pytest.mark.parametrize("result", slow_except(RESULTS, *range(0, len(RESULTS), 2)))
def test_the_report_is_whole_quiet_and_offline(result, browser, tmp_path):
    RESULTS[result]().save(tmp_path / "out")
    address, page, events = (tmp_path / "out" / "report.html").as_uri(), browser.new_page(), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happened: events.append(str(happened)))
    page.on("request", lambda request: events.append(request.url))
    page.goto(address)
    for width, media in ((1280, "screen"), (360, "screen"), (700, "print")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.evaluate(CUT_OFF) == []
        if result in ("personal lists", "mailers"):
            box = page.locator(".decision").first.bounding_box()
            assert box["y"] + box["height"] < 640  # a small phone's screen, and two thirds of a sheet of paper
    assert events == [address]
    assert all(title in page.inner_text("body") for title in (["bestsellers"] if "backtest" in result else HOSTILE[:3]))


def test_the_report_does_not_grow_with_the_users():
    small, large = (len(gd.summarize(np.sign(values(n)), 4, 3, method="kmax")._repr_html_()) for n in (200, 20_000))
    assert large < 1.05 * small
