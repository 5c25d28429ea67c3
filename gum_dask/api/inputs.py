"""`read_matrix`, `ingest` and `read_factors`."""

from dataclasses import replace
from typing import Any

from gum_dask.blocks.spilling import passing_through
from gum_dask.declaring import documents, none_unless_passed
from gum_dask.io.factors import open_factors
from gum_dask.io.folder import Location
from gum_dask.io.ingesting import ingest_into
from gum_dask.io.publish import check_destination
from gum_dask.io.sources import open_matrix
from gum_dask.io.store import read_store
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.factors import Factors
from gum_dask.options import Column, FactorOptions, ReadOptions
from gum_dask.trace import tracing


@none_unless_passed
@documents(ReadOptions)
def read_matrix(
    source: Any,
    *,
    layout: str | None = None,
    user_column: Column | None = None,
    item_column: Column | None = None,
    value_column: Column | None = None,
    date_column: Column | None = None,
    drop_column: Column | list[Column] | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    encoding: str | None = None,
    missing_marker: str | float | None = None,
    skip_bad_lines: bool = False,
    transpose: bool = False,
    user_ids: Any = None,
    item_ids: Any = None,
    since: Any = None,
    until: Any = None,
    duplicates: str | None = None,
    only_items: Any = None,
    exclude_items: Any = None,
    top_items: int | None = None,
    transform: str | None = None,
    where: str | list[str] | None = None,
    half_life: str | None = None,
    price_column: Column | None = None,
    item_separator: str | None = None,
    skip_missing_ids: bool = False,
    min_item_users: int | None = None,
    side_encoding: str | None = None,
    merge_items: Any = None,
    merge_column: Column | None = None,
    table: str | None = None,
    query: str | None = None,
) -> Matrix:
    """Read a users × items matrix from files, a database, a store, a table or an array.

    What is not given is guessed from a sample, logged, and checked against the whole input. Rows are filtered first,
    then repeats combined, items selected and values transformed. docs/inputs.md has every rule.

    Parameters
    ----------
    source : path, table, array or Matrix
        A file, glob, folder or URL, or a list of them; a pandas, Dask or Arrow table; a NumPy, SciPy, pydata/sparse or
        Dask array; an xarray `DataArray`, whose coordinates are the ids. A PostgreSQL URL, a SQLite or DuckDB file, or
        an ADBC connection.
    {options}

    Returns
    -------
    Matrix
        From a long table, users and items are sorted by id. Other sources keep their order.

    Examples
    --------
    >>> gd.read_matrix(pd.DataFrame({"customer": ["ann", "ann", "bob"], "sku": ["tea", "jam", "tea"]}))
    <Matrix of 2 users × 2 items with 3 values>
    """
    return open_matrix(source, ReadOptions.among(locals()))


@documents()
def ingest(source: Any, out: Location, **input_options: Any) -> Matrix:
    """Read an input once into a store: a folder of Parquet that every command opens quickly.

    Parameters
    ----------
    source : path, table, array or Matrix
        Anything that `read_matrix` reads. In a list, a store grows by the other inputs. It skips the files that it
        already holds, and reads the rest as it read its own.
    out : path or URL
        The folder to write.
    {options}

    Returns
    -------
    Matrix
        The stored matrix.

    Examples
    --------
    >>> gd.ingest("examples/ratings.csv", "store", top_items=10).shape
    (600, 10)
    """
    check_destination(out, "store")
    with tracing(), passing_through():
        ingest_into(out, source, replace(ReadOptions.of(**input_options), is_for_store=True))
    return read_store(out)


@documents(FactorOptions)
def read_factors(
    user_factors: Any,
    item_factors: Any = None,
    *,
    user_ids: Any = None,
    item_ids: Any = None,
    id_column: Column | list[Column] | None = None,
    features_column: Column | list[Column] | None = None,
) -> Factors:
    """Read a trained model, for `recommend` or `summarize`.

    Parameters
    ----------
    user_factors : path, array or table
        A whole model: a folder from `factorize`, implicit's model or its `.npz`, or a saved Spark ALS model. Or the
        users' side, rows × rank: a NumPy, Dask or xarray array, a `.npy` file, or a table or Parquet of embeddings.
    {options}

    Returns
    -------
    Factors
        The item factors are loaded. Many users' factors stay in their files, and are checked as they are used.

    Examples
    --------
    >>> gd.read_factors(np.ones((3, 2)), np.eye(2), item_ids=["tea", "jam"])
    <Factors of 3 users and 2 items, rank 2>
    """
    return open_factors(user_factors, FactorOptions.among(locals()))
