"""Factors: read those of a trained model, or train some."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import dask
import pyarrow as pa
from dask.system import CPU_COUNT
from scipy import sparse

from gum_dask import __version__
from gum_dask.api.identity import unrepeatable
from gum_dask.api.read import read_matrix
from gum_dask.errors import InputError, number, one_of, whole_number
from gum_dask.io.factor_sides import read_side
from gum_dask.io.factors import FORMAT_VERSION, join_sides, read_model, write_factors
from gum_dask.io.folder import Location
from gum_dask.io.publish import check_destination
from gum_dask.io.side_files import read_id_list
from gum_dask.matrix.ids import as_text
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.passes import compute
from gum_dask.models.factors import Factors
from gum_dask.models.train import MODELS, train, trainer_of

MOST_RANK = 4096


def read_factors(user_factors: Any, item_factors: Any = None, *, user_ids: Any = None, item_ids: Any = None) -> Factors:
    """Read a trained model, for `recommend` or `summarize`.

    Give one whole model: a folder from `factorize`, implicit's `.npz`, or a saved Spark ALS model. Or give its two
    sides, each rows × rank: a NumPy or Dask array, a `.npy` file, or a table or Parquet with the columns `id` and
    `features`. `user_ids` and `item_ids`, each a list or a file, name the rows of a side that has no ids.

    The item factors are held here. Many users' factors stay in their files, and are checked as they are used.
    """
    if isinstance(item_factors, Integral):
        raise InputError(f"item_factors is {item_factors}. After one whole model, name the number: top={item_factors}.")
    if isinstance(user_factors, Factors):
        if any(extra is not None for extra in (item_factors, user_ids, item_ids)):
            raise InputError("These factors are read already, so give neither item factors nor ids beside them.")
        return user_factors
    if item_factors is None:
        users, items = read_model(user_factors)
    else:
        users, items = read_side(user_factors, "user"), read_side(item_factors, "item")
    given = [
        None if ids is None else read_id_list(ids, of=of) for ids, of in ((user_ids, "users"), (item_ids, "items"))
    ]
    factors = join_sides(users, items, given[0], given[1])
    named = {name: digest(ids) for name, ids in zip(("user_ids", "item_ids"), given, strict=True) if ids is not None}
    return replace(factors, source=factors.source | named)


def factorize(
    source: Any,
    model: str = "als",
    rank: int = 32,
    *,
    out: Location | None = None,
    iterations: int | None = None,
    regularization: float | None = None,
    alpha: float | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    **input_options: Any,
) -> Factors:
    """Train factors that keep the matrix's ids, and write them to the folder `out` if it is given.

    `model` is "als" or "bpr", from implicit, or "nmf", from scikit-learn. `regularization` is for the first two,
    `alpha` (the weight of a stored value) for ALS, and `learning_rate` for BPR. `source` and `input_options` are
    those of `read_matrix`. Training runs in this process, with the whole matrix in memory.
    """
    given = {"iterations": iterations, "regularization": regularization, "alpha": alpha, "learning_rate": learning_rate}
    settings = _settings(one_of("model", model, MODELS), given)
    rank, seed = whole_number("rank", rank), whole_number("seed", seed, least=0)
    if rank > MOST_RANK or seed >= 2**32:
        raise InputError(f"rank is {rank} and seed {seed}, but the limits are {MOST_RANK} and {2**32 - 1}.")
    trainer_of(model)  # a missing package is named before a long read
    if out is not None:
        check_destination(out, "factors")
    matrix = read_matrix(source, **input_options)
    factors = _trained(matrix, model, rank, settings, seed)
    options = {"model": model, "rank": rank, **settings, **matrix.reading}
    job = {"kind": "factors", "options": options, "seed": seed, "input": matrix.source}
    factors = replace(factors, source={"trained": job})
    if out is not None:
        write_factors(factors, out, describe(factors), job | unrepeatable(matrix.source))
    return factors


def check_before_reading(given: dict[str, Any]) -> None:
    """Refuse what is wrong with these keywords of `factorize`, whatever the input."""
    names = {name for settings in MODELS.values() for name in settings}
    _settings(one_of("model", given.get("model", "als"), MODELS), {name: given.get(name) for name in sorted(names)})


def _settings(model: str, given: dict[str, Any]) -> dict[str, Any]:
    settings = dict(MODELS[model])
    for name, value in given.items():
        if value is None:
            continue
        if name not in settings:
            raise InputError(f"{name} does not apply to {model}, whose settings are: {', '.join(settings)}.")
        if name == "iterations":
            settings[name] = whole_number(name, value)
        else:
            settings[name] = number(name, value, least=0) if name == "regularization" else number(name, value, above=0)
    return settings


def _trained(matrix: Matrix, model: str, rank: int, settings: dict[str, Any], seed: int) -> Factors:
    blocks = compute(matrix.blocks)
    values = sparse.vstack([block.values for block in blocks], format="csr")
    users, items = train(values, model, rank, settings, seed, dask.config.get("num_workers", None) or CPU_COUNT)
    user_ids = pa.concat_arrays([block.user_ids for block in blocks]) if matrix.has_user_ids else None
    item_ids = pa.array(matrix.item_ids) if matrix.has_item_ids else None
    return join_sides(read_side(users, "user"), read_side(items, "item"), user_ids, item_ids)


def describe(factors: Factors) -> dict[str, Any]:
    """The content of factors.json, for what `factorize` returned."""
    job = factors.source["trained"]
    return {
        "format_version": FORMAT_VERSION,
        "package_version": __version__,
        "model": job["options"]["model"],
        "n_users": factors.shape[0],
        "n_items": factors.shape[1],
        "rank": factors.rank,
        "has_user_ids": factors.has_user_ids,
        "has_item_ids": factors.has_item_ids,
        **{key: job[key] for key in ("options", "seed", "input")},
    }


def digest(ids: pa.Array) -> dict[str, Any]:
    """What a record keeps of a list of ids."""
    return {"count": len(ids), "digest": dask.base.tokenize(as_text(ids).to_pylist())}
