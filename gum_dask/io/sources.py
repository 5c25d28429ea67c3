"""Send each kind of source to its reader."""

from dataclasses import replace
from typing import Any

from gum_dask.errors import InputError
from gum_dask.io.array_files import KINDS, from_array, read_array_file, without_name_files
from gum_dask.io.files import File, find_files, is_location
from gum_dask.io.folder import Location, redact
from gum_dask.io.layouts.reading import Reading, read_table
from gum_dask.io.options import Options
from gum_dask.io.store import MANIFEST, is_store, read_store
from gum_dask.io.tables.chunks import SplitInsideQuotesError
from gum_dask.io.tables.opening import container_of, open_files
from gum_dask.io.tables.table import one_table
from gum_dask.io.tables.text import TextStyle
from gum_dask.io.tables.typed import as_sparse_array, is_table, open_in_memory
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.reshape import transposed, with_ids


def read_source(source: Any, options: Options) -> Reading:
    """Everything up to the selection of items. `understood` is empty where nothing had to be guessed."""
    if isinstance(source, Matrix):
        return Reading(_finished(source, options, "a matrix that is already read"), "")
    if is_location(source):
        return _read_locations([source], options)
    if isinstance(source, list | tuple) and source and all(map(is_location, source)):
        return _read_locations(list(source), options)
    if found := as_sparse_array(source):
        array, *ids = found
        matrix = from_array(array, options, "a sparse table")
        return Reading(with_ids(matrix, *(ids[::-1] if options.transpose else ids)), "")
    if is_table(source):
        options.refuse(["separator", "header", "encoding"], "a table in memory")
        return _from(read_table(one_table([open_in_memory(source)]), options), {"type": type(source).__name__})
    if not isinstance(source, list | tuple) and not hasattr(source, "shape") and not hasattr(source, "__array__"):
        raise InputError(f"A {type(source).__name__} is not a matrix. Give a path, a table or an array of numbers.")
    return Reading(from_array(source, options, "an array"), "")


def _read_locations(locations: list[Location], options: Options) -> Reading:
    stores = [redact(location) for location in locations if is_store(location)]
    if stores and len(locations) > 1:
        raise InputError(f"{stores[0]} is a store, which must be the only input. Ingest all the files together.")
    if stores:
        return Reading(_finished(read_store(locations[0]), options, f"the store {stores[0]}"), f"{stores[0]}: a store")
    files = find_files(locations)
    for file in files:
        if file.shown.endswith(f"/{MANIFEST}"):
            raise InputError(f"{file.shown.removesuffix(f'/{MANIFEST}')} is a store. Give that folder, and it alone.")
    return _from(_read_files(without_name_files(files), options), {"files": [file.identity() for file in files]})


def _read_files(files: list[File], options: Options) -> Reading:
    if len(files) == 1 and (kind := container_of(files[0])) in KINDS:
        return Reading(read_array_file(files[0], kind, options), f"{files[0].shown}: {KINDS[kind]}")
    try:
        return read_table(open_files(files, options, TextStyle()), options)
    except SplitInsideQuotesError:
        return read_table(open_files(files, options, TextStyle(in_ranges=False)), options)


def _finished(matrix: Matrix, options: Options, shown: str) -> Matrix:
    options.allow_only([], shown)
    return transposed(matrix) if options.transpose else matrix


def _from(reading: Reading, source: dict[str, Any]) -> Reading:
    return replace(reading, matrix=replace(reading.matrix, source=source))
