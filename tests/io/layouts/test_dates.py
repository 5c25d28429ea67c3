import datetime

import pandas as pd
import pytest

import gum_dask as gd
from tests.reading import read, refusal, save

MOMENTS = pd.to_datetime(["2024-01-31 23:59:59", "2024-02-01 00:00:00", "2024-02-13 12:00:00", "2024-03-01 00:00:00"])
SECONDS = [int(moment.timestamp()) for moment in MOMENTS]
FEBRUARY = {"since": "2024-02-01", "until": "2024-03-01"}
FORMATS = ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%y"]
SPELLINGS = {
    **{form: MOMENTS.strftime(form) for form in [*FORMATS, "%d %b %Y"]},
    **{f"Unix × {unit}": [second * unit for second in SECONDS] for unit in (1, 10**3, 10**6, 10**9)},
    "with a zone": MOMENTS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
    "typed": MOMENTS,
    "typed days": MOMENTS.date,
}


def dated(dates):
    return pd.DataFrame({"user": range(len(dates)), "item": 1, "date": dates})


@pytest.mark.parametrize("name", SPELLINGS)
def test_since_is_inclusive_and_until_exclusive(tmp_path, name):
    frame = dated(SPELLINGS[name])
    for source in (frame, save(tmp_path, frame.to_csv(index=False))):
        assert list(map(int, gd.read_matrix(source, **FEBRUARY).user_ids)) == [1, 2]


@pytest.mark.parametrize(
    "since", ["2024-02", datetime.date(2024, 2, 1), MOMENTS[1], SECONDS[1], "2024-02-01T09:00+09:00"]
)
def test_spellings_of_a_bound(since):
    assert list(gd.read_matrix(dated(MOMENTS), since=since).user_ids) == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"since": "01/02/2024"}, "Write it as 2024-01-31"),
        ({"since": "soon"}, "Write it as 2024-01-31"),
        ({"since": "2024-02-30"}, "Write it as 2024-01-31"),
        ({"since": "2024-03-01", "until": "2024-02-01"}, "is not before"),
        ({"since": 2025}, "Rows outside the dates: 4"),
    ],
)
def test_bad_bounds(options, complaint):
    assert complaint in refusal(dated(MOMENTS), **options)


def test_day_first_against_month_first_is_refused_until_something_settles_it():
    doubtful = ["01/02/2024"] * 2500
    assert "row 1, column 'date': nothing in the input settles" in refusal(dated(doubtful), **FEBRUARY)
    assert gd.read_matrix(dated(doubtful), date_order="day-first", **FEBRUARY).nnz == 2500
    assert gd.read_matrix(dated([*doubtful, "13/02/2024"]), **FEBRUARY).nnz == 2501
    assert gd.read_matrix(dated([*doubtful, "02/13/2024"]), **FEBRUARY).nnz == 1
    assert "'02/13/2024' is not a day-first date" in refusal(dated(["13/02/2024", "02/13/2024"]), **FEBRUARY)


@pytest.mark.parametrize("cell", ["", "yesterday", "2024-02-31", "45322", "20240231"])
def test_a_cell_that_is_no_date_is_refused(tmp_path, cell):
    path = save(tmp_path, f"user,item,date\n1,1,2024-02-02\n2,1,{cell}\n")
    assert f"line 3, column 'date': {cell!r} is not a date" in refusal(path, **FEBRUARY)


def test_dates_apply_before_repeats_are_combined(tmp_path):
    text = "user,item,rating,date\n1,1,5,2024-01-05\n1,1,3,2024-02-05\n"
    assert read(tmp_path, text, **FEBRUARY) == {("1", "1"): 3}
