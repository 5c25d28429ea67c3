"""From a caller's input, weights and rules to what the methods take. `summarize` and `compare` both start here."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from dask.base import tokenize
from threadpoolctl import threadpool_limits

from gum_dask.api.list_rules import make_rules
from gum_dask.api.matching import Axis, match_weights, user_axis
from gum_dask.api.problem import PreparedInput, item_weights_for, stored_problem
from gum_dask.api.read import as_matrix, read_matrix, side_encoding
from gum_dask.errors import InputError
from gum_dask.io.factor_detection import holds_factors
from gum_dask.io.folder import redact
from gum_dask.io.side_files import read_names
from gum_dask.log import logger
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.ids import require_same_kind
from gum_dask.matrix.matrix import Matrix
from gum_dask.models.factors import Factors
from gum_dask.summary.problem import Problem

LONGEST_RECORDED_OPTION = 2000


def names_a_model(source: Any) -> bool:
    if isinstance(source, list) and len(source) == 1:
        return holds_factors(source[0])
    is_pair = isinstance(source, tuple) and len(source) == 2 and all(getattr(side, "ndim", 0) == 2 for side in source)
    return is_pair or isinstance(source, Factors) or holds_factors(source)


def read_input(source: Any, input_options: dict[str, Any] | None = None) -> Matrix | Factors:
    """A matrix, or the factors of a model: a `read_factors` result, what it reads, or a pair of arrays."""
    options = input_options or {}
    if names_a_model(source):
        from gum_dask.api.factors import read_factors  # the top-K layer is slow to load, and seldom needed here

        if extra := [name for name in options if name not in ("user_ids", "item_ids")]:
            raise InputError(f"{extra[0]} says how to read a matrix, but the input is a model's factors.")
        return read_factors(*(source if isinstance(source, list | tuple) else [source]), **options)
    if type(source).__name__ == "Explanation" and hasattr(source, "feature_names"):
        source = _explanation_matrix(source)
    return read_matrix(source, **options) if options else as_matrix(source)


def _explanation_matrix(explanation: Any) -> Matrix:
    """A `shap.Explanation`: predictions × features, where a 0 is a real attribution."""
    values = explanation.values
    if np.ndim(values) == 3:
        raise InputError(
            f"The explanation has {values.shape[2]} outputs, such as classes. Choose one: explanation[:, :, 1]."
        )
    return matrix_from_array(values, item_ids=explanation.feature_names, keep_zeros=True)


def prepare(source: Matrix | Factors, size: int, options: dict[str, Any]) -> tuple[PreparedInput, Problem]:
    """`options` may hold user_weights, item_weights, pin_items, categories and max_per_category."""
    items = Axis.of_items(source.item_ids, source.has_item_ids, side_encoding(source))
    rule_options = (options.get(name) for name in ("pin_items", "categories", "max_per_category"))
    rules = make_rules(source.item_ids, items, size, *rule_options)
    item_weights = item_weights_for(items, options.get("item_weights"))
    problem = make_problem(source, size, options.get("user_weights"), item_weights)
    return problem, problem.survey(rules)


def make_problem(
    source: Matrix | Factors, size: int, user_weights: Any, item_weights: np.ndarray | None
) -> PreparedInput:
    if isinstance(source, Matrix):
        matrix = source.held()
        weights = None if user_weights is None else match_weights(user_weights, user_axis(matrix))
        return stored_problem(matrix, weights, item_weights)
    from gum_dask.api.predicted import factor_user_axis, predicted_problem

    weights = None if user_weights is None else match_weights(user_weights, factor_user_axis(source))
    return predicted_problem(source, weights, item_weights, size)


def one_blas_thread(source: Matrix | Factors) -> AbstractContextManager[object]:
    """Dask's threads already fill the cores. Only factors use BLAS."""
    return threadpool_limits(1, "blas") if isinstance(source, Factors) else nullcontext()


def titles_for(names: Any, source: Matrix | Factors) -> dict[str, str]:
    """Titles by the text of each item's id."""
    if names is None:
        return {}
    if isinstance(names, list | tuple | np.ndarray) and not source.has_item_ids and len(names) == source.shape[1]:
        return {str(position): str(name) for position, name in enumerate(names)}
    if not isinstance(names, Mapping):
        require_same_kind("names", True, "the input's items", source.has_item_ids)
    titles = read_names(names, side_encoding(source))
    n_named = sum(str(item) in titles for item in source.item_ids)
    if not n_named:
        raise InputError(
            f"None of the ids in names, such as {list(titles)[:3]}, is one of the input's items, such as "
            f"{source.item_ids[:3].tolist()}. Check that its first column holds item ids."
        )
    if n_named < source.shape[1]:
        logger.info(f"{source.shape[1] - n_named:,} of {source.shape[1]:,} items have no title in names.")
    return titles


def recorded(options: dict[str, Any]) -> dict[str, Any]:
    """Options as plain JSON. A file stands as its name, and anything long as a digest."""
    return {name: _recorded(value) for name, value in options.items() if value is not None}


def _recorded(value: Any) -> Any:
    if isinstance(value, str | os.PathLike):
        return redact(os.fspath(value))
    if isinstance(value, np.generic):
        return value.item()
    try:
        text = json.dumps(value, default=_small_array)
    except (TypeError, ValueError):
        return {"digest": tokenize(value)}
    short = len(text) <= LONGEST_RECORDED_OPTION and "NaN" not in text
    return json.loads(text) if short else {"digest": hashlib.sha256(text.encode()).hexdigest()[:32]}


def _small_array(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.size <= LONGEST_RECORDED_OPTION:
        return value.tolist()
    raise TypeError
