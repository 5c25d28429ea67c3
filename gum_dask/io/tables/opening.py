"""Tell a file's container, and open one file or many as a single table."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace

from gum_dask.errors import InputError
from gum_dask.io.files import File
from gum_dask.io.sql.locations import SIGNATURES as DATABASE_SIGNATURES
from gum_dask.io.tables.chunks import TextFile
from gum_dask.io.tables.json_lines import open_json_lines
from gum_dask.io.tables.table import Table, one_table
from gum_dask.io.tables.text import TextStyle, open_text
from gum_dask.io.tables.typed import open_parquet
from gum_dask.io.tables.workbook import sheet_as_text
from gum_dask.options import ReadOptions

_SIGNATURES = {
    "parquet": rb"PAR1",
    "npy": rb"\x93NUMPY",
    "mtx": rb"(?i)%%MatrixMarket",
    "workbook": rb"\xd0\xcf\x11\xe0",
}
_REFUSED = {
    "a pickle, which is never loaded since it can run code": rb"\x80[\x02-\x05]",
    "an HDF5 file": rb"\x89HDF",
    "an Arrow or Feather file": rb"ARROW1",
    "an ORC file": rb"ORC[\x00-\x08\x0b\x0c\x0e-\x1f]|ORC\n[\x00-\x08]",
    "an Avro file": rb"Obj\x01",
    "compressed with deflate": rb"\x78[\x01\x9c\xda]",
    "compressed with Snappy or LZ4": rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY|\x04\x22\x4d\x18",
    "a 7z or RAR archive": rb"7z\xbc\xaf|Rar!\x1a",
    "a PDF file": rb"%PDF-",
    "a tar archive": rb"(?s).{257}ustar",
    "a web page or XML": rb"(?i)\s*<(!doctype|html|\?xml)",
}
_SUFFIXES = {".orc": "an ORC file", ".deflate": "compressed with deflate"}
_LATER_SAMPLE_ROWS = 100
MIN_COMPILED_BYTES = 2**23


def container_of(file: File) -> str:
    """One of parquet, npy, npz, mtx, workbook and text, by the file's content."""
    members = file.zip_members()
    if {"[Content_Types].xml", "mimetype"} & set(members):
        return "workbook"
    if members and all(name.endswith(".npy") for name in members):
        return "npz"
    with file.open() as stream:
        first = stream.read(512)
    if first.startswith(b"version https://git-lfs."):
        raise InputError(f"{file.shown} is a Git LFS pointer, and not the data. Fetch those with: git lfs pull")
    for make, signature in zip(("SQLite", "DuckDB"), DATABASE_SIGNATURES.values(), strict=True):
        if re.match(signature, first):
            raise InputError(f"{file.shown} is a {make} database. Give it by itself, uncompressed and on a local disk.")
    for kind, signature in _REFUSED.items():
        if re.match(signature, first) or _SUFFIXES.get(file.suffix) == kind:
            raise InputError(f"{file.shown} is {kind}. Export the data as CSV or Parquet.")
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, first)), "text")


def open_files(files: Sequence[File], options: ReadOptions, style: TextStyle) -> Table:
    style = replace(style, is_large=sum(file.size for file in files) >= MIN_COMPILED_BYTES)
    first = _open_file(files[0], options, style)
    later = replace(style, sample_rows=_LATER_SAMPLE_ROWS, line_layout=first.line_layout)
    with ThreadPoolExecutor(8) as pool:  # an object store answers slowly, but many requests at a time
        opened = [pool.submit(copy_context().run, _open_file, file, options, later) for file in files[1:]]
    return one_table([first, *(other.result() for other in opened)])


def _open_file(file: File, options: ReadOptions, style: TextStyle) -> Table:
    container = container_of(file)
    encoding = [] if style.is_side_file else ["encoding"]  # a side file only shares the main input's
    if container == "parquet":
        options.refuse(["separator", "header", *encoding], f"{file.shown}, which is Parquet")
        return open_parquet(file)
    if container == "workbook":
        options.refuse(["separator", *encoding], f"{file.shown}, which is a workbook")
        sheet, as_csv, merged = sheet_as_text(file)
        source = TextFile(as_csv, None)
        table = open_text(source, source.head(), replace(options, separator=","), style)
        return replace(
            table, container=table.container.replace("comma-separated text", f"sheet {sheet!r}"), merged_cells=merged
        )
    if container != "text":
        raise InputError(f"{file.shown} holds a whole matrix, so it cannot be read as a table or with other files.")
    source = TextFile(file, options.encoding)
    head = source.head()
    _, first_lines = head
    if file.suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*\{\s*"', first_lines):
        options.refuse(["separator", "header"], f"{file.shown}, which is JSON Lines")
        return open_json_lines(source, head)
    return open_text(source, head, options, style)
