"""Embeddings as text: a table such as CSV, or the form of word2vec and GloVe. The driver reads them whole."""

import csv
import re
from collections import Counter

import numpy as np
import pyarrow as pa

from gum_dask.errors import InputError
from gum_dask.io.files import File
from gum_dask.io.layouts.cells import NumberFormat
from gum_dask.io.layouts.columns import NUMERIC, Columns
from gum_dask.io.tables import words
from gum_dask.io.tables.opening import open_files
from gum_dask.io.tables.table import Request
from gum_dask.io.tables.text import TextStyle
from gum_dask.options import ReadOptions

_NUMBER = rb"[-+]?\d*\.?\d+([eE][-+]?\d+)?"


def holds_word_vectors(file: File) -> bool:
    """Whether its second line is a word and some fractions, which no log has."""
    with file.open() as stream:
        _, second = stream.readline(2**20), stream.readline(2**20).rstrip()
    return bool(re.fullmatch(rb"\S+( %s){3,}" % _NUMBER, second)) and second.count(b".") >= second.count(b" ") - 1 > 1


def read_text_embeddings(files: list[File]) -> pa.Table:
    """Ids stay text, and the features are float32."""
    with files[0].open() as stream:
        first = stream.readline().rstrip()
    has_sizes = re.fullmatch(rb"\d+ \d+", first)
    is_word = re.fullmatch(rb"\S+( %s){2,}" % _NUMBER, first) and not re.fullmatch(
        rb"\S*\d\.\d+([eE]\S+)?", first.split()[0]
    )
    if len(files) == 1 and (has_sizes or is_word):
        return _word_vectors(files[0], tuple(map(int, first.split())) if has_sizes else None)
    return _table(Columns(open_files(files, ReadOptions(), TextStyle()), ReadOptions()))


def _word_vectors(file: File, shape: tuple[int, ...] | None) -> pa.Table:
    """A line has a word and its numbers, between spaces. word2vec's first line has the `shape`."""
    import pandas as pd

    try:
        with file.open() as stream:
            rows = pd.read_csv(
                stream,
                sep=" ",
                header=None,
                skiprows=int(shape is not None),
                quoting=csv.QUOTE_NONE,
                na_filter=False,
                dtype={0: str},
            )
        rows = rows.iloc[:, :-1] if (rows.iloc[:, -1] == "").all() else rows  # word2vec ends each line with a space
        factors = rows.iloc[:, 1:].to_numpy(np.float32)
    except ValueError as error:
        raise InputError(
            f"{file.shown} is not a word and its numbers on each line: {str(error).strip()}. Export it as text."
        ) from None
    if shape not in (None, factors.shape):
        raise InputError(
            f"{file.shown} announces {shape} vectors and dimensions, but has {factors.shape}. Copy it whole."
        )
    features = pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(factors).ravel(), factors.shape[1])
    return pa.table({"id": pa.array(rows[0], pa.string()), "features": features})


def _table(columns: Columns) -> pa.Table:
    table = columns.table
    figures = [at for at in columns.kept if _holds_features(columns, at)]
    numbers = NumberFormat.guess([table.sample[at] for at in figures], ReadOptions(), table.separator, table.shown)
    request, parts = Request(dict.fromkeys(columns.kept, "any")), {at: list[pa.Array]() for at in columns.kept}
    for batch in (batch for piece in table.each_piece() for batch in piece.batches(request, Counter())):
        for at, cells in batch.columns.items():
            is_figure = at in figures
            parts[at].append(
                pa.array(numbers.checked(batch, cells, table.label(at)), pa.float32()) if is_figure else cells
            )
    names = [
        columns.name(at) or (f"f{at}" if at in figures else "id" if at == 0 else f"column {at + 1}") for at in parts
    ]
    rows = pa.table([pa.chunked_array(own) for own in parts.values()], names)
    # pandas calls the columns of an array 0, 1 and so on, and such a header looks like data.
    is_header = (
        table.names is None
        and len(figures) > 2
        and [rows[at][0].as_py() for at in figures] == list(range(len(figures)))
    )
    return rows[1:] if is_header else rows


def _holds_features(columns: Columns, at: int) -> bool:
    if columns.kind(at) not in NUMERIC or columns.is_identifier(at):
        return False
    is_id_name = words.plain_name(columns.name(at)) in words.USER_NAMES | words.ITEM_NAMES
    return not is_id_name and (at > 0 or columns.has_fractions(at))
