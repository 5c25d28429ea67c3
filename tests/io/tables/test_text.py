import logging
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gum_dask as gd
from gum_dask.io.files import File
from gum_dask.io.tables import chunks, table
from gum_dask.io.tables.chunks import TextFile
from gum_dask.io.tables.table import Request
from gum_dask.io.tables.text import TextPiece
from gum_dask.matrix.ids.arrays import as_text
from tests.reading import act_large, as_csv, by_pair, cells, ratings, read, refusal, save

CLEAN = "user,item,rating\nann,tea,4.5\nann,jam,2\nbob,tea,-1\ncyd,jam,0\n"
EXPECTED = {("ann", "tea"): 4.5, ("ann", "jam"): 2, ("bob", "tea"): -1, ("cyd", "jam"): 0}
BODY = CLEAN.partition("\n")[2]
AS_SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("4.5", '"4,5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "double colons": CLEAN.replace(",", "::"),
    "spaces": CLEAN.replace(",", " "),
    "aligned by spaces": CLEAN.replace(",", "    ").replace("\n", " \n "),
    "spaces around cells": CLEAN.replace(",", " , "),
    "CRLF and a BOM": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "a title": "Ratings, spring 2024\n\n" + CLEAN,
    "a padded title": "Ratings of the spring,,\n,,\n" + CLEAN,
    "comments": "# Exported: today\n# Source: shop\n" + CLEAN,
    "Excel's notice": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\nbob", "\n\n,,\n  \nbob") + ",,\n\n",
    "a separator ends each line": CLEAN.replace("\n", ",\n"),
    "an empty first column": "".join(f",{line}\n" for line in CLEAN.splitlines()),
    "a pandas index": ",user,item,rating\n" + "".join(f"{at},{line}\n" for at, line in enumerate(BODY.split())),
    "R's row names": '"user","item","rating"\n' + "".join(f'"{at}",{row}\n' for at, row in enumerate(BODY.split(), 1)),
    "reordered": "".join(",".join(line.split(",")[::-1]) + "\n" for line in CLEAN.splitlines()),
    "other names": "Customer ID,Product_Id,STARS\n" + BODY,
    "unknown names": "Kunde,Ware,Note\n" + BODY,
    "no header": BODY,
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "a quoted line break": CLEAN.replace("\n", ',"a\n""b"", c"\n').replace('rating,"a\n""b"", c"', "rating,note"),
    "a quote that is text": CLEAN.replace("\n", ',5" tall\n').replace('rating,5" tall', "rating,note"),
    "joined with cat": CLEAN.replace("\nbob", "\nuser,item,rating\nbob"),
    "a typeset minus": CLEAN.replace("-1", "−1"),
}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_a_table_as_people_save_it_reads_as_the_clean_one(tmp_path, monkeypatch, text, is_large):
    if is_large:
        act_large(monkeypatch)
    assert read(tmp_path, text) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "latin-1"])
def test_another_encoding_must_be_named(tmp_path, encoding):
    path = save(tmp_path, CLEAN.replace("cyd", "Zoë").encode(encoding))
    assert "--encoding" in refusal(path)
    assert cells(gd.read_matrix(path, encoding=encoding))["Zoë", "jam"] == 0


def test_a_file_marked_as_utf8_is_not_read_in_another_encoding(tmp_path):
    assert "marked as UTF-8" in refusal(save(tmp_path, "\ufeff" + BODY), encoding="cp1252")


@pytest.mark.parametrize("is_large", [False, True])
def test_ids_survive(tmp_path, monkeypatch, is_large):
    if is_large:
        act_large(monkeypatch)
    odd = ["007", "7", "NA", "null", "nan", "-0", "+7", "7.0", "1e5", "Жанна", "李", "=1+1", "#5"]
    long = [str(2**63 - 1), str(2**63), str(2**53 + 1), str(2**53), "9999999999999999999", "1" * 30]
    rows = ratings(user="10{}", item="20{}") + [(name, name, 1) for name in odd + long]
    assert read(tmp_path, as_csv(rows), skip_missing_ids=False) == by_pair(rows)


def test_ids_that_turn_to_letters_beyond_the_sample_are_read_whole(tmp_path):
    rows = [(str(at // 9), str(at % 9), 1) for at in range(30_000)] + [("A17", "007", 2)]
    assert read(tmp_path, as_csv(rows)) == by_pair(rows)


def test_line_breaks_in_quotes_beyond_the_sample_survive_the_cutting_of_a_file(tmp_path, monkeypatch):
    act_large(monkeypatch)
    monkeypatch.setattr(chunks, "SAMPLE_BYTES", 200)
    rows = ratings()
    noted = [(*row, '"x\n1,2,3,y\n1,2,3,z"' if at > 100 else "") for at, row in enumerate(rows)]
    assert read(tmp_path, as_csv(noted, "user,item,rating,note")) == by_pair(rows)


def test_backslashes_escape_quotes(tmp_path):
    assert read(tmp_path, '"1";"\\"a\\"";"2"\n"1";"b";"3"\n') == {("1", '"a"'): 2, ("1", "b"): 3}


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("1,2", ": the line has 2 cells, but the table has 3 columns"),
        ("1,2,3,4", ": the line has 4 cells"),
        ('1,"2', ": a quote is never closed"),
        ("1,2,good", ", column 'rating': 'good' is not a number"),
        ("1,2,inf", ", column 'rating': 'inf' is too large"),
        ("1,2,1e99", ", column 'rating': '1e99' is too large"),
        (",2,3", ", column 'user': the id is empty"),
        ("1,9.78044E+12,3", ", column 'item': the id '9.78044E+12' has lost digits"),
    ],
)
def test_a_bad_line_is_refused_with_its_place_or_skipped_and_counted(
    tmp_path, monkeypatch, caplog, line, complaint, is_large
):
    if is_large:
        act_large(monkeypatch)
    rows = ratings()
    path = save(tmp_path, f"A title\r\n{as_csv(rows[:350])}\n{line}\n{as_csv(rows[350:], None)}")
    assert refusal(path).startswith(f"{path}, line 354{complaint}")
    assert cells(gd.read_matrix(path, skip_bad_lines=True)) == by_pair(rows)
    assert "Bad lines skipped: 1." in caplog.text


def test_a_byte_that_is_not_utf8_is_refused_with_its_line(tmp_path, monkeypatch):
    act_large(monkeypatch)
    monkeypatch.setattr(chunks, "SAMPLE_BYTES", 200)
    assert "line 402: the byte 0xDF" in refusal(save(tmp_path, as_csv(ratings()).encode() + b"1,\xdf,2\n"))


@pytest.mark.parametrize("text", ["", "\n\n", "\ufeff", "user,item,rating\n", "user,item,rating"])
def test_an_empty_file_is_refused(tmp_path, text):
    assert "is empty" in refusal(save(tmp_path, text))


@pytest.mark.parametrize("rows_before", [0, 400])
def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch, rows_before):
    monkeypatch.setattr(chunks, "LONGEST_LINE", 1000)
    monkeypatch.setattr(chunks, "SAMPLE_BYTES", 200)
    act_large(monkeypatch)
    path = save(tmp_path, as_csv(ratings(n_rows=rows_before)) + "1,2," + "3" * 5000)
    assert f"line {rows_before + 2}: the line is longer than the limit of 1,000 bytes" in refusal(path)


def test_columns_past_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_COLUMNS", 10)
    assert "has 11 columns, and the limit is 10" in refusal(save(tmp_path, "1,2,3,4,5,6,7,8,9,1,2\n" * 2))


def test_the_guess_is_one_line_with_the_size_and_then_the_first_rows(tmp_path, caplog):
    path = save(tmp_path, "My shop\n" + AS_SAVED["semicolons and decimal commas"])
    with caplog.at_level(logging.INFO, "gum_dask"):
        gd.read_matrix(path)
    assert caplog.messages == [
        f"Read {path}: semicolon-separated text with a header below 1 title line, long layout, users in column 'user', "
        "items in column 'item', values in column 'rating', decimal commas; 3 users × 2 items with 4 values.",
        "  (user)  (item)  (value)\n  user    item    rating\n  ann     tea     4,5\n  ann     jam     2\n"
        "  bob     tea     -1",
    ]


def test_unknown_words_are_a_header_above_codes_but_not_above_words(tmp_path, caplog):
    assert len(read(tmp_path, "Kunde,Ware\nk1,w1\nk1,w2\nk2,w1\n")) == 3
    with caplog.at_level(logging.INFO, "gum_dask"):
        assert len(read(tmp_path, "Kunde,Ware\nann,tea\nann,jam\n")) == 3
    assert "header=True" in caplog.text
    assert len(read(tmp_path, "Kunde,Ware\nann,tea\nann,jam\n", header=True)) == 2


def test_a_first_row_of_data_is_not_taken_for_a_header(tmp_path):
    assert gd.read_matrix(save(tmp_path, "eve,oil,NA\n" + BODY)).shape == (4, 3)
    assert "line 1, column 3: 'good'" in refusal(save(tmp_path, "ann,oil,good\n" + BODY))
    assert ("user", "item") in read(tmp_path, "user,item\nann,tea\n", header=False)


@pytest.mark.parametrize(
    ("spelt", "options", "values"),
    [
        (["1.234,5", "2"], {}, [1234.5, 2]),
        (["1,234.5", "2,000"], {}, [1234.5, 2000]),
        (["1 234,5", "0,125"], {}, [1234.5, 0.125]),
        (["1,234", "2"], {"decimal": ","}, [1.234, 2]),
        (["1,234", "2"], {"decimal": "."}, [1234, 2]),
        (["TRUE", "false"], {}, [1, 0]),
        (["1e-3", "+.5"], {}, [0.001, 0.5]),
    ],
)
def test_spellings_of_numbers(tmp_path, spelt, options, values):
    text = f"user;item;rating\na;x;{spelt[0]}\nb;x;{spelt[1]}\n"
    assert list(read(tmp_path, text, **options).values()) == values


@pytest.mark.parametrize("values", [("1,234", "2"), ("1.234", "2"), ("1,5", "2.5")])
def test_a_doubtful_decimal_mark_must_be_named(tmp_path, values):
    assert "--decimal" in refusal(save(tmp_path, "user;item;rating\na;x;{}\nb;x;{}\n".format(*values)))


CELLS = st.text('7a \t"\\,;\n', max_size=4) | st.sampled_from(["1", "2.5", '"a,b"', '"a\n""b"""'])


@settings(max_examples=300)
@given(
    st.lists(st.lists(CELLS, min_size=1, max_size=3), max_size=5),
    st.sampled_from([",", " ", "\t", "::"]),
    st.booleans(),
)
def test_the_fast_parsers_read_what_the_careful_one_does(rows, separator, is_large):
    data = "".join(separator.join(row) + "\n" for row in [["x", "y"], *rows]).encode()
    source = TextFile(File("text", len(data), content=pa.py_buffer(data)), None)
    piece, request = (
        TextPiece(source, 0, None, True, separator, 2, is_large=is_large),
        Request({0: "id", 1: "id"}, True),
    )

    def parsed():
        tally = Counter()
        found = [
            (batch.place(at), row)
            for batch in piece.batches(request, tally)
            for at, row in enumerate(
                zip(*(as_text(cells).to_pylist() for cells in batch.columns.values()), strict=True)
            )
            if any(row)
        ]
        return found, +tally

    fast = parsed()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TextPiece, "_parse_standard", lambda *_: None)
        assert fast == parsed()
