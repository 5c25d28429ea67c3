"""Exports as shops and surveys write them: each is read right, or warned of, or refused with advice that works."""

import os
import re
import shlex
import subprocess
import sys
import uuid
import zlib
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyarrow import orc, parquet
from scipy import sparse

import gum_dask as gd
from benchmarks.real_sets import DATED_SETS, REAL_SETS, read_dated_set, read_real_set
from gum_dask.options import ReadOptions
from gum_dask.spelling import spelling_flags
from tests.conftest import ROOT
from tests.reading import act_large, as_csv, cells, ratings, refusal, save, text_cells


def triple(matrix):
    return (*matrix.shape, sum(map(float, cells(matrix).values())))


def messages(source, **options):
    """The refusal or the warnings, as the command prints them."""
    with spelling_flags():
        try:
            return " ".join(gd.read_matrix(source, **options).warnings)
        except gd.InputError as error:
            return str(error)


def as_options(flags):
    options, words = {}, shlex.split(flags)
    while words:
        name = words.pop(0)[2:].replace("-", "_")
        declared = ReadOptions.declared[name.removeprefix("no_")]
        value = not name.startswith("no_") if declared.type is bool else words.pop(0)
        options[name.removeprefix("no_")] = [*options.get(name, []), value] if declared.several else value
    return options


BASKETS = "ale,nuts,figs\nnuts\nfigs,ale,gin,rum\ngin,nuts\nrum\nnuts,figs,ale,gin,rum\n"
SILENT = {
    "longer names": (
        "Order,Buyer Email,Paid at,Line quantity,Line "
        "sku,Source\n#1,a@x.org,2025-01-02,2,T,web\n#2,b@x.org,2025-01-03,5,J,pos\n",
        (2, 2, 7),
    ),
    "ids like fractions": ("visitor_pseudo_id,product_id,qty\n7.17,A,1\n7.17,B,2\n9.18,A,4\n", (2, 2, 7)),
    "ids with endings": ("member_id_num,song_id_num,plays\n0,0,2\n0,2,6\n1,1,4\n", (2, 3, 12)),
    "time of day": ("2025-03-01,8:15,71,Roll\n2025-03-01,8:15,71,Tea\n2025-03-02,8:15,72,Roll\n", (2, 2, 3)),
    "time spent": ("user,item,view_time\na,x,40\nb,y,2\n", (2, 2, 42)),
    "purchases this year": ("user,item,purchases_this_year\na,x,4\nb,y,2\n", (2, 2, 6)),
    "a year": ("user,item,release_year\na,x,1999\nb,y,2004\n", (2, 2, 2)),
    "guarded minus": ("user,item,rating\na,x,'-4\nb,y,'-2\na,y,1\n", (2, 2, -5)),
    "a product called Total": ("user,item,rating\na,x,4\nb,Total,2\n", (2, 2, 6)),
    "titles with commas": ('user,title\na,"Mask, The"\nb,"Fly, The"\na,"Fly, The"\n', (2, 2, 3)),
}
# Each step is advice that the message must give word for word; after the last, the matrix is right and unwarned.
ADVISED = {
    "another language": (
        "Commande;Acheteur;Produit;Nombre\n1;K1;Thé;1\n2;K1;Pain;2\n3;K2;Thé;4\n",
        [
            ("--user-column and --item-column", "--user-column Acheteur --item-column Produit --drop-column Commande"),
            "--value-column 'Nombre'",
        ],
        (2, 2, 7),
    ),
    "weak names": (
        "Shopper Ref,Thing,Location,Source\na,x,Shop,web\nb,y,Shop,web\n",
        [("--user-column and --item-column", "--user-column 1 --item-column 2")],
        (2, 2, 2),
    ),
    "ragged baskets": (BASKETS, ["--layout baskets"], (6, 5, 16)),
    "padded baskets": ("ale,nuts,figs\nnuts,,\nfigs,gin,ale\ngin,ale,\n", ["--layout baskets"], (4, 4, 9)),
    "baskets below a header": (
        "Item 1,Item 2,Item 3\nale,nuts,figs\nnuts,,\nfigs,gin,ale\ngin,ale,\n",
        ["--layout baskets"],
        (4, 4, 9),
    ),
    "baskets of names": (
        BASKETS.replace("ale", "pale ale").replace("nuts", "salted pea nuts").replace("rum", "dark rum"),
        ["--layout baskets"],
        (6, 5, 16),
    ),
    "baskets of numbers": ("1 2 3\n2\n1 3 4 5\n2 4\n", ["--layout baskets"], (4, 5, 10)),
    "numbered baskets": (
        "1,ale,nuts,figs,gin\n2,nuts,,,\n3,gin,ale,,\n4,figs,gin,nuts,\n",
        ["--layout adjacency"],
        (4, 4, 10),
    ),
    "several in a cell": (
        "respondent,Outils\n1,vim|git\n2,git\n3,make|vim|git\n4,\n",
        [("--skip-missing-ids", "--skip-missing-ids"), ("--item-separator '|'", "--item-separator |")],
        (4, 3, 6),
    ),
    "figures with units": ("user,item,net\na,x,3 pcs\nb,y,1\na,y,2 pcs\n", ["--drop-column 'net'"], (2, 2, 3)),
    "an attribute": ("user,item,Alter\n1,x,34\n1,y,34\n2,x,61\n", ["--drop-column 'Alter'"], (2, 2, 3)),
    "one row a user": ("5\t70\t2\n6\t80\t1\n7\t70\t1\n", ["--layout long"], (3, 2, 4)),
    "ids read as values": (
        "kund,sko,antal,steg\n0,0,2,1\n0,2,6,1\n1,1,4,1\n",
        [
            "--layout long",
            ("--value-column", "--value-column antal"),
            ("--user-column", "--user-column 1 --item-column 2"),
        ],
        (2, 3, 12),
    ),
    "guests": ("customer,sku,quantity\n1,A,2\nNULL,A,9\nnull,B,7\n2,B,1\n", ["--skip-missing-ids"], (2, 2, 3)),
    "empty ids": (
        "customer,sku,quantity,price\n1,A,2,1.5\n,A,9,1\n2,B,1,4\n",
        [
            "--skip-missing-ids",
            "--value-column 'quantity' --price-column 'price'",
        ],
        (2, 2, 7),
    ),
    "returns": ("customer,sku,quantity\n1,A,2\n1,B,-2\n2,B,1\n", ["--where 'quantity>0'"], (2, 2, 3)),
    "returns, by transform": ("customer,sku,quantity\n1,A,2\n1,B,-2\n2,B,1\n", ["--transform positive"], (2, 2, 3)),
    "a row of totals": (
        "user,item,rating\na,x,4\nb,y,2\nGesamt,,6\n",
        [("'Gesamt' is a row of totals", "--skip-bad-lines")],
        (2, 2, 6),
    ),
    "totals in any language": (
        "user,item,rating\na,x,4\nb,y,2\nYhteensä,Yhteensä,6\n",
        [("row of totals, delete it or drop it with --where", "--where user!=Yhteensä")],
        (2, 2, 6),
    ),
    "survey scores": (
        "Respondent,Tier,Ale,Gin,Rum,Location\n1,Low,5,3,N/A,North\n2,Top,1,,4,South\n",
        ["--drop-column 'Tier' --drop-column 'Location'"],
        (2, 3, 13),
    ),
    "a narrow survey": (
        "Respondent,Tier,Ale,Gin\n1,Low,5,3\n2,Top,1,4\n",
        ["--layout wide", "--drop-column 'Tier'"],
        (2, 2, 13),
    ),
    "ticks": ("Nr,Ale,Gin,Rum\n1,Ale,,Rum\n2,,Gin,\n3,Ale,Gin,\n", ["--layout ticks"], (3, 3, 5)),
    "yes and no": ("Ale,Gin\nYes,no\nNo,yes\nYES,Yes\n", [("--header", "--header"), "--layout ticks"], (3, 2, 4)),
    "repeats": ("user,item,rating\na,x,4\na,x,2\n", ["--duplicates sum"], (1, 1, 6)),
    "thousands": ("user;item;rating\na;x;1.234\nb;y;2\n", ["--decimal ','"], (2, 2, 1236)),
    "a word for missing": (
        "user,item,rating\na,x,4\nb,y,tbd\nc,y,1\n",
        [("--missing-marker", "--missing-marker tbd")],
        (3, 2, 5),
    ),
    "a header of unknown words": (
        "wer,was\nann,tea\nbob,tea\n",
        ["--header", ("--user-column", "--user-column 1")],
        (2, 1, 2),
    ),
    "times in a wide table": (
        "1700000000,1,10,3\n1700000001,2,10,4\n",
        [("--drop-column", "--drop-column 1"), "--layout long"],
        (2, 1, 7),
    ),
    "a ragged line": ("user,item,rating\na,x,4\nb\nc,y,1\n", ["--skip-bad-lines"], (2, 2, 5)),
    "another encoding": ("user,item,rating\nZoë,x,4\n".encode("cp1252"), ["--encoding 'cp1252'"], (1, 1, 4)),
    "UTF-16": (
        "user,item,rating\nZoë,x,4\n".encode("utf-16"),
        [("--encoding 'utf-16'", "--encoding utf-16")],
        (1, 1, 4),
    ),
    "several items": (
        "user,artist_id,track_id,plays\n1,2,3,4\n",
        [("--item-column", "--item-column track_id")],
        (1, 1, 4),
    ),
}


@pytest.mark.parametrize("kind", SILENT)
def test_where_the_evidence_leaves_one_reading_it_is_taken_in_silence(kind, tmp_path):
    matrix = gd.read_matrix(save(tmp_path, SILENT[kind][0]))
    assert (triple(matrix), matrix.warnings) == (SILENT[kind][1], [])


@pytest.mark.parametrize("kind", ADVISED)
def test_following_the_advice_leads_to_the_right_matrix(kind, tmp_path):
    text, steps, expected = ADVISED[kind]
    path, flags = save(tmp_path, text), ""
    for step in steps:
        advice, typed = (step, step) if isinstance(step, str) else step
        assert advice in (said := messages(path, **as_options(flags)))
        assert "baskets" not in advice or "--skip-bad-lines" not in said
        flags += f" {typed}"
    matrix = gd.read_matrix(path, **as_options(flags))
    assert (triple(matrix), [each for each in matrix.warnings if "skipped" not in each]) == (expected, [])


def test_the_first_rows_are_shown_under_their_roles(tmp_path, caplog):
    caplog.set_level("INFO")
    gd.read_matrix(save(tmp_path, "note,sku,customer,qty\n\x1b[2Jhi,A,ann,2\n"))
    assert re.search(
        r"\(unused\) +\(item\) +\(user\) +\(value\)\n +note +sku +customer +qty\n +\[2Jhi +A +ann +2", caplog.text
    )


def test_ticks_in_another_language_need_their_word_for_no(tmp_path):
    path = save(tmp_path, "id,Ale,Gin\n1,Ja,Nein\n2,Nein,Ja\n")
    assert "--missing-marker" in messages(path, layout="ticks")
    assert text_cells(gd.read_matrix(path, layout="ticks", missing_marker="Nein")) == {("1", "Ale"): 1, ("2", "Gin"): 1}


def test_baskets_keep_their_order_and_their_quotes(tmp_path, monkeypatch):
    act_large(monkeypatch)
    baskets = [[f"i{at}", *["rye, seeded"] * (at % 3 == 0)] for at in range(400)]
    text = "".join(",".join(f'"{item}"' if "," in item else item for item in items) + "\r\n\r\n" for items in baskets)
    matrix = gd.read_matrix(save(tmp_path, text), layout="baskets")
    assert cells(matrix) == {(at, item): 1 for at, items in enumerate(baskets) for item in items}


def test_one_id_written_two_ways_is_warned_of(tmp_path):
    files = [save(tmp_path, f"user,item,rating\n{user},x,1\n", f"{at}.csv") for at, user in enumerate(("8.0", "8"))]
    assert ("'8.0' and as '8'" in messages(files), messages(files[0])) == (True, "")


def test_repeated_cells_of_a_sparse_matrix(tmp_path):
    sparse.save_npz(path := tmp_path / "m.npz", sparse.coo_array(([1.0, 2, 5], ([0, 0, 1], [1, 1, 0]))))
    assert (triple(gd.read_matrix(path)), "--duplicates" in messages(path)) == ((2, 2, 8), True)
    assert (triple(gd.read_matrix(path, duplicates="max")), messages(path, duplicates="max")) == ((2, 2, 7), "")


def test_returns_under_a_transform_name_positive():
    orders = pd.DataFrame({"user": list("abca"), "item": list("xxxy"), "quantity": [-1, -1, -2, 1]})
    assert all(f"'positive,{step}'" in messages(orders, transform=step) for step in ("binary", "log1p", "share"))
    assert gd.summarize(orders, 1, 1, transform="positive,binary").item_ids.tolist() == [["y"]]


def test_the_first_bad_line_is_named_however_the_file_is_cut(tmp_path, monkeypatch):
    act_large(monkeypatch)
    rows = [("" if at >= 150 else user, item, value) for at, (user, item, value) in enumerate(ratings(n_rows=1000))]
    assert "line 152, column 'user': the id is empty" in refusal(save(tmp_path, as_csv(rows)))


@pytest.mark.parametrize("on_workers", [False, True])
def test_an_order_log_equals_what_pandas_builds(tmp_path, monkeypatch, on_cluster, on_workers):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"user": rng.choice([*map(str, range(40)), "", "NULL"], 900), "item": rng.zipf(1.5, 900) % 50})
    log = log.assign(
        quantity=rng.integers(-2, 6, 900), price=rng.integers(1, 99, 900) / 8, shop=rng.choice(["a", "b"], 900)
    )
    options = {"value_column": "quantity", "price_column": "price", "where": "shop=a", "skip_missing_ids": True}
    options |= {"min_item_users": 3, "transform": "positive,cap:p90,share"}
    act_large(monkeypatch)
    with on_cluster() if on_workers else monkeypatch.context():
        matrix = gd.ingest(save(tmp_path, log.to_csv(index=False)), tmp_path / "store", **options)
    here = log[log.shop == "a"]
    known = here[here.user.str.isdigit()]
    pairs = (known.quantity * known.price).groupby([known.user, known.item.astype(str)]).sum()
    common = pairs[pairs.groupby("item").transform("size") >= 3]
    capped = (positive := common[common > 0]).clip(upper=np.percentile(positive, 90))
    assert cells(matrix) == pytest.approx((capped / capped.groupby("user").transform("sum")).to_dict())
    dropped = gd.summarize(tmp_path / "store", 1, 1).to_dict()["dropped_rows"]
    assert sorted(dropped.values()) == sorted(
        len(a) - len(b) for a, b in [(log, here), (here, known), (pairs, common), (common, positive)]
    )


@pytest.mark.parametrize("percent", [0, 12.5, 50, 99, 100])
def test_a_cap_at_a_percentile_is_numpys(percent, monkeypatch):
    act_large(monkeypatch)
    values = np.random.default_rng(0).choice([-3.5, -1e-9, 1, 1, 1 + 1e-12, 7, 1e9], (50, 4))
    assert max(cells(gd.read_matrix(values, transform=f"cap:p{percent}")).values()) == pytest.approx(
        np.percentile(values, percent), rel=1e-14
    )


ROWS = pd.DataFrame({"user": list("aabc"), "item": list("xyxy"), "rating": [1, 2, 3, 4]})


@pytest.mark.parametrize("partition_by", [None, "item"])
def test_a_delta_table_is_read_at_its_current_version(tmp_path, partition_by, monkeypatch):
    write_deltalake(table := tmp_path / "my table", ROWS, partition_by=partition_by)
    DeltaTable(table).delete("user = 'a'")
    for source in (table, f"{table}/**/*.parquet"):
        assert cells(gd.read_matrix(source)) == {("b", "x"): 3, ("c", "y"): 4}
    assert "holds a Delta table in my table" in refusal(tmp_path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    assert 'pip install ".[delta]"' in refusal(table)


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_temporary/0/part", "unfinished Spark"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_other_warehouse_folders_are_refused_by_name(tmp_path, marker, name):
    ROWS.to_parquet(tmp_path / "part-0.parquet")
    save(tmp_path, "{}", marker)
    assert name in refusal(tmp_path)
    assert name in refusal(f"{tmp_path}/*.parquet")
    save(tmp_path, "", "_SUCCESS")
    assert "Spark" not in messages(tmp_path)


def test_typed_tables(tmp_path):
    polars = pl.from_pandas(ROWS).with_columns(
        pl.col("user").cast(pl.Categorical), pl.col("item").cast(pl.Enum(["y", "x"]))
    )
    assert cells(gd.read_matrix(polars)) == cells(gd.read_matrix(polars.lazy())) == cells(gd.read_matrix(ROWS))
    ids = [uuid.UUID(int=2**127 + number) for number in (1, 2)]
    times = pa.array([datetime(2024, 1, 1), datetime(9999, 12, 31)], pa.timestamp("us"))
    table = pa.table({"user": pa.array([each.bytes for each in ids], pa.binary(16)), "item": ["x", "y"], "date": times})
    parquet.write_table(table, path := tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert cells(gd.read_matrix(path, until="2025")) == {(str(ids[0]), "x"): 1}


def test_formats_that_are_not_read_are_named(tmp_path):
    orc.write_table(pa.table(ROWS), tmp_path / "part-0")
    assert "an ORC file" in refusal(tmp_path / "part-0")
    assert "deflate" in refusal(save(tmp_path, zlib.compress(ROWS.to_csv().encode()), "part-1"))
    assert triple(gd.read_matrix(save(tmp_path, "ORCID,item\n1,x\n"))) == (1, 1, 1)


def test_hidden_sheets_and_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    hidden = book.create_sheet("Old")
    hidden.sheet_state = "hidden"
    for sheet, rows in ((book.active, ROWS), (hidden, pd.concat([ROWS, ROWS.assign(user="z")]))):
        for row in [list(rows), *rows.to_numpy().tolist()]:
            sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert (triple(gd.read_matrix(path)), messages(path)) == ((3, 2, 10), "")
    book.active.merge_cells("A2:A3")
    book.save(path)
    assert ("merged cells" in refusal(path), "skip" in refusal(path)) == (True, False)


PRODUCTS = "Ref,Rayon,Libellé,weight,marge\nx,food,Tea,5,30%\ny,food,Jam,1,80%\n"


def summary(tmp_path, text, *tables, source=ROWS, **options):
    record = gd.summarize(source, 1, 2, **dict.fromkeys(tables, save(tmp_path, text, "side.csv")), **options).to_dict()
    return record["utility"], {item["id"]: item.get("name") for item in record["top_l"]}, " ".join(record["warnings"])


def test_one_product_table_serves_for_names_categories_and_weights(tmp_path):
    chosen = {"name_column": "Libellé", "weight_column": "marge", "category_column": 3, "max_per_category": 1}
    assert summary(tmp_path, PRODUCTS, "names", "item_weights", "categories", **chosen) == (
        pytest.approx(6),
        {"x": "Tea", "y": "Jam"},
        "",
    )
    assert "column 'Rayon'" in summary(tmp_path, PRODUCTS, "names")[2]
    assert "weight_column" in summary(tmp_path, PRODUCTS, "item_weights")[2]
    assert "category_column" in summary(tmp_path, PRODUCTS, "categories", max_per_category=1)[2]
    with pytest.raises(gd.InputError, match="Choose one with weight_column"):
        summary(tmp_path, PRODUCTS.replace("weight", "prix"), "item_weights")
    with pytest.raises(gd.InputError, match="is about names"):
        summary(tmp_path, PRODUCTS, name_column="Libellé")


def test_an_order_log_gives_each_item_its_commonest_name_and_then_its_last(tmp_path):
    log = "Beleg,Artikel,Text\n1,x,Tea\n2,x,Tea\n3,x,damaged\n4,y,Jam\n5,y,Plum jam\n6,y,\n7,,Postage\n"
    assert summary(tmp_path, log, "names", name_column="Text")[1:] == ({"x": "Tea", "y": "Plum jam"}, "")
    with pytest.raises(gd.InputError, match=r"titles in column 'title'.*are empty"):
        summary(tmp_path, "item,title\nx,\ny,\n", "names")


def test_missing_and_negative_weights(tmp_path):
    assert summary(tmp_path, "item,margin\nx,0.5\n", "item_weights")[2] == ""
    assert summary(tmp_path, "item,margin\nx,0.5\n", "item_weights", missing_weight=0)[::2] == (2, "")
    loss, rows = "item,margin\nx,0.5\ny,1\nz,-0.1\n", pd.concat([ROWS, ROWS[:1].assign(item="z")])
    with pytest.raises(gd.InputError, match=r"-0.1 for 'z'.*exclude_items"):
        summary(tmp_path, loss, "item_weights", source=rows)
    assert summary(tmp_path, loss, "item_weights", source=rows, exclude_items=["z"])[0] == 8


def test_side_files_in_another_encoding(tmp_path):
    names, old = (
        "item,title\nx,Thé\ny,Crème\n",
        save(tmp_path, ROWS.replace("a", "Zoë").to_csv(index=False).encode("cp1252")),
    )
    expected = ({"x": "Thé", "y": "Crème"}, "")
    with pytest.raises(gd.InputError, match="side_encoding='utf-8'"):
        summary(tmp_path, names, "names", source=old, encoding="cp1252")
    assert summary(tmp_path, names, "names", source=old, encoding="cp1252", side_encoding="utf-8")[1:] == expected
    gd.ingest(ROWS, store := tmp_path / "store")
    with pytest.raises(gd.InputError, match="side_encoding='cp1252'"):
        summary(tmp_path, names.encode("cp1252"), "names", source=store)
    for option in ("encoding", "side_encoding"):
        assert summary(tmp_path, names.encode("cp1252"), "names", source=store, **{option: "cp1252"})[1:] == expected


def test_an_empty_group_is_warned_of():
    assert gd.summarize(np.eye(2, 5), 3, 1).to_dict()["warnings"] == [
        "Only 2 of the 3 groups have members, from 2 users. Lower n_groups."
    ]


def test_a_terminal_without_unicode_does_not_fail_the_command(tmp_path):
    command = [
        sys.executable,
        "-c",
        "from gum_dask.cli.main import main; main()",
        "summarize",
        "examples/ratings.csv",
        "--method",
        "top-l",
    ]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True)
    assert (done.returncode, b"users x 40 items" in done.stderr, b"-----" in done.stdout) == (0, True, True)


@pytest.mark.parametrize("name", [*REAL_SETS, "online-retail", "amazon-book"])
def test_a_clean_set_gives_no_warning(shared, name):
    if name == "amazon-book":
        matrix = gd.read_matrix(shared / "data/amazon-book/test.txt")
    else:
        matrix = read_dated_set(name)[0] if name in DATED_SETS else read_real_set(name)
    assert matrix.warnings == []


def test_online_retail_from_its_raw_file(shared):
    path = shared / "data/online-retail/online_retail.csv.gz"
    assert "line 624, column 'CustomerID'" in messages(path)
    flags = "--skip-missing-ids --value-column Quantity --price-column UnitPrice"
    advice = re.findall(r"--where '[^']*'", messages(path, **as_options(flags)))
    assert advice == ["--where 'Quantity>0'", "--where 'StockCode~^[0-9]'"]
    matrix = gd.read_matrix(path, **as_options(" ".join([flags, *advice])))
    log = pd.read_csv(path, dtype={"CustomerID": str}).dropna(subset="CustomerID")
    log = log[(log.Quantity > 0) & log.StockCode.str.match("[0-9]")]
    expected, found = (
        (log.Quantity * log.UnitPrice).groupby([log.CustomerID, log.StockCode]).sum(),
        pd.Series(cells(matrix)),
    )
    assert len(found) == len(expected)
    assert np.allclose(found[expected.index], expected, rtol=1e-12)
    record = gd.summarize(matrix, 6, 8, method="kmax", names=path).to_dict()
    assert (matrix.warnings, record["top_l"][0]["name"]) == ([], "PAPER CRAFT , LITTLE BIRDIE")
    assert [warning[:25] for warning in record["warnings"]] == ["The user '18102' supplies"]


def test_a_spreadsheets_serial_dates_do_not_pass_for_1970_in_a_condition(tmp_path):
    path = save(tmp_path, "user,item,day\na,x,45316\nb,y,45400\n")
    assert "'45316' is not a date" in refusal(path, where="day<2024-02-01")


def test_ticks_find_their_ids_in_any_column_and_doubt_a_remark(tmp_path):
    path = save(tmp_path, "tea,jam,respondent,status\nyes,no,r1,complete\nno,yes,r2,complete\nyes,yes,r3,complete\n")
    assert "--drop-column 'status'" in messages(path, layout="ticks")
    matrix = gd.read_matrix(path, layout="ticks", drop_column="status")
    assert set(cells(matrix)) == {("r1", "tea"), ("r2", "jam"), ("r3", "tea"), ("r3", "jam")}
    assert not matrix.warnings


def test_baskets_with_one_item_in_two_letter_cases_warn(tmp_path):
    assert "'Tea' and 'tea'" in messages(save(tmp_path, "tea,jam\nTea,oats,jam\noats\n"), layout="baskets")
