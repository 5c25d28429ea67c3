"""The one way to open an input: tell its kind, send it to its reader, and apply the options."""

from dataclasses import replace
from typing import Any

import numpy as np

from gum_dask.errors import InputError
from gum_dask.io.array_files import KINDS, from_array, read_array_file, without_name_files
from gum_dask.io.duplicate_files import refuse_duplicate_files
from gum_dask.io.factors import is_whole_model, open_factors
from gum_dask.io.files import File, find_files, is_location
from gum_dask.io.folder import Location, redact
from gum_dask.io.labelled import LabelledArray, as_frame_of_pairs, as_labelled_matrix, is_data_array, with_users_as_rows
from gum_dask.io.layouts.dates import Window
from gum_dask.io.layouts.reading import Reading, read_table
from gum_dask.io.layouts.saved_form import TEXT_OPTIONS, with_saved_form
from gum_dask.io.layouts.skipping import without_ruled_out_partitions
from gum_dask.io.selecting import selected
from gum_dask.io.sql.locations import Database, database_at
from gum_dask.io.sql.reading import open_database
from gum_dask.io.store import MANIFEST, is_store, read_store
from gum_dask.io.tables.chunks import SplitInsideQuotesError
from gum_dask.io.tables.opening import container_of, open_files
from gum_dask.io.tables.table import SKIPPED, Table, one_table
from gum_dask.io.tables.text import TextStyle
from gum_dask.io.tables.typed import as_sparse_array, is_table, open_in_memory
from gum_dask.log import logger
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.date_outliers import without_date_outliers
from gum_dask.matrix.dated import log_of, remade
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.reshape import transposed, with_ids
from gum_dask.matrix.returns import without_returns
from gum_dask.models.factors import Factors
from gum_dask.options import DatabaseOptions, DateOptions, FactorOptions, ReadOptions
from gum_dask.records import Json
from gum_dask.trace import note_warnings, tracing, warn


def open_source(source: Any, options: ReadOptions, defaults: Json | None = None) -> Matrix | Factors:
    """A matrix, or a model's factors: a `Factors`, what `read_factors` reads, or a pair of arrays."""
    source = source[0] if isinstance(source, list) and len(source) == 1 and is_location(source[0]) else source
    is_pair = isinstance(source, tuple) and len(source) == 2 and all(getattr(side, "ndim", 0) == 2 for side in source)
    if not (is_pair or is_whole_model(source)):
        return open_matrix(source, options, defaults)
    options.refuse(options.declared.keys() - {"user_ids", "item_ids", "side_encoding"}, "a model's factors")
    users, items = source if is_pair else (source, None)
    naming = FactorOptions(item_factors=items, user_ids=options.user_ids, item_ids=options.item_ids)
    return open_factors(users, naming, options.side_encoding)


def open_matrix(source: Any, options: ReadOptions, defaults: Json | None = None) -> Matrix:
    """`defaults` are options, such as `transform`, for a source that has not had them applied already."""
    with tracing() as trace:
        if hasattr(type(source), "cursor") and database_at(source) is None:
            raise InputError("Of connections, only ADBC's can be read. Give the database's file or URL instead.")
        database = _database_among(source)
        if database is None:
            options.refuse(DatabaseOptions.declared, "an input that is not a database")
        source, shown = _stored(database or source)
        done = (
            {"duplicates", *getattr(source, "reading", ())}
            if hasattr(source, "shape") and not is_table(source)
            else set()
        )
        options = options.with_defaults({name: value for name, value in (defaults or {}).items() if name not in done})
        if isinstance(source, Matrix):
            options.allow_only([*DateOptions.declared, "encoding"], shown)
            options = options.with_encoding_for_side_files()
            note_warnings(source.warnings)
            matrix = transposed(source) if options.transpose else source
            if options.given.keys() & DateOptions.declared.keys():
                window, log = Window.of(options), log_of(matrix, str(options.needs_dates))
                log = replace(log.between(window.since, window.until), half_life=options.half_life or log.half_life)
                matrix = remade(log)
        else:
            reading = _read(source, options)
            matrix, options = _reported(reading), reading.options or options
            if matrix.events is not None and (options.until is not None or options.half_life):
                until = None if options.until is None else Window.of(options).until
                matrix = replace(matrix, events=replace(matrix.events, until=until, half_life=options.half_life))
                matrix = remade(log_of(matrix, "--half-life")) if options.half_life else matrix
        if options.drops_returns:
            matrix = without_returns(matrix)
        if options.half_life:
            matrix = without_date_outliers(matrix)
        matrix = selected(matrix, options)
    return replace(matrix, warnings=trace.warnings)


def _database_among(source: Any) -> Database | None:
    sources = source if isinstance(source, list | tuple) else [source]
    database = next(filter(None, map(database_at, sources)), None)
    if database is not None and len(sources) > 1:
        raise InputError(f"{database.shown} is a database, which must be the only input. Join tables with --query.")
    return database


def _stored(source: Any) -> tuple[Any, str]:
    """The Matrix of a store or of SHAP values, and its name in messages. A lazy table or a Series becomes a table."""
    locations = source if isinstance(source, list | tuple) else [source]
    if stores := [location for location in locations if is_location(location) and is_store(location)]:
        if len(locations) > 1:
            raise InputError(
                f"{redact(stores[0])} is a store, which must be the only input. To add the others to it, use ingest."
            )
        matrix = _reported(Reading(read_store(stores[0]), f"{redact(stores[0])}: a store"))
        for message in matrix.warnings:
            warn(message)
        return matrix, f"the store {redact(stores[0])}"
    if type(source).__name__ == "LazyFrame":  # Polars
        source = source.collect()
    if type(source).__name__ == "Explanation" and hasattr(source, "feature_names"):
        if np.ndim(source.values) == 3:
            raise InputError(f"The explanation has {source.values.shape[2]} outputs. Choose one: explanation[:, :, 1].")
        source = matrix_from_array(source.values, item_ids=source.feature_names, keep_zeros=True)  # 0 is an attribution
    return as_frame_of_pairs(source), "a matrix that is already read"


def _reported(reading: Reading) -> Matrix:
    if reading.understood:
        logger.info(f"Read {reading.understood}; {reading.matrix.describe_size()}.")
    if reading.preview:
        logger.info(reading.preview)
    for what, count in sorted((+reading.tally).items()):
        if what == SKIPPED:
            warn(f"{what}: {count:,}. Leave out --skip-bad-lines to see the first.")
        else:
            logger.info(f"{what}: {count:,}.")
    return replace(reading.matrix, dropped=reading.matrix.dropped | dict(+reading.tally))


def _read(source: Any, options: ReadOptions) -> Reading:
    """`understood` is empty where nothing had to be guessed."""
    if isinstance(source, Database):
        options.refuse(TEXT_OPTIONS, "a database")
        table, identity = open_database(source, options.table, options.query, (options.saved_form or {}).get("table"))
        return _from(_read_typed(table, options), identity)
    if is_location(source):
        return _read_locations([source], options)
    if isinstance(source, list | tuple) and source and all(map(is_location, source)):
        return _read_locations(list(source), options)
    if isinstance(source, list) and source and all(isinstance(each, File) for each in source):
        return _read_found(source, options)
    if is_data_array(source):
        return _read_labelled(as_labelled_matrix(source, options.transpose), options, "a DataArray")
    source = with_users_as_rows(source, options.transpose)
    if found := as_sparse_array(source):
        return _read_labelled(found, options, "a sparse table")
    if is_table(source):
        options.refuse(TEXT_OPTIONS, "a table in memory")
        return _from(_read_typed(one_table([open_in_memory(source)]), options), {"type": type(source).__name__})
    if not isinstance(source, list | tuple) and not hasattr(source, "shape") and not hasattr(source, "__array__"):
        raise InputError(f"A {type(source).__name__} is not a matrix. Give a path, a table or an array of numbers.")
    return Reading(from_array(source, options, "an array"), "")


def _read_labelled(array: LabelledArray, options: ReadOptions, shown: str) -> Reading:
    values, *ids = array
    return Reading(with_ids(from_array(values, options, shown), *(ids[::-1] if options.transpose else ids)), "")


def _read_typed(table: Table, options: ReadOptions) -> Reading:
    options = with_saved_form(options, lambda _: table, is_text=False)
    return replace(read_table(table, options), options=options)


def _read_locations(locations: list[Location], options: ReadOptions) -> Reading:
    files = find_files(locations)
    for file in files:
        if file.shown.endswith(f"/{MANIFEST}"):
            raise InputError(f"{file.shown.removesuffix(f'/{MANIFEST}')} is a store. Give that folder, and it alone.")
    return _read_found(files, options)


def _read_found(files: list[File], options: ReadOptions) -> Reading:
    return _from(_read_files(without_name_files(files), options), {"files": [file.identity() for file in files]})


def _read_files(files: list[File], options: ReadOptions) -> Reading:
    if len(files) == 1 and (kind := container_of(files[0])) in KINDS:
        return Reading(read_array_file(files[0], kind, options), f"{files[0].shown}: {KINDS[kind]}")
    if options.saved_form:
        is_text = container_of(files[0]) == "text"
        options = with_saved_form(options, lambda tried: open_files(files[:1], tried, TextStyle()), is_text)
    files = without_ruled_out_partitions(files, options)
    if options.guesses_values:  # else only the presence of a pair matters
        refuse_duplicate_files(files, options)
    try:
        reading = read_table(open_files(files, options, TextStyle()), options)
    except SplitInsideQuotesError:
        reading = read_table(open_files(files, options, TextStyle(in_ranges=False)), options)
    return replace(reading, options=options)


def _from(reading: Reading, source: Json) -> Reading:
    return replace(reading, matrix=replace(reading.matrix, source=source))
