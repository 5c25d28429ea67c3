"""The k lists that serve a set of users best, and every user's exact top K.

Only the names listed here are public. They load on first use, so that `gum-dask --help` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # type checkers and editors cannot follow the lazy loading below
    from gum_dask.api.estimator import GroupUtility as GroupUtility
    from gum_dask.api.inputs import ingest as ingest
    from gum_dask.api.inputs import read_factors as read_factors
    from gum_dask.api.inputs import read_matrix as read_matrix
    from gum_dask.api.recommendations.recommend import recommend as recommend
    from gum_dask.api.recommendations.result import Recommendations as Recommendations
    from gum_dask.api.summaries.compare import compare as compare
    from gum_dask.api.summaries.comparison import Comparison as Comparison
    from gum_dask.api.summaries.result import Summary as Summary
    from gum_dask.api.summaries.result import load_summary as load_summary
    from gum_dask.api.summaries.summarize import summarize as summarize
    from gum_dask.api.training import factorize as factorize
    from gum_dask.errors import InputError as InputError
    from gum_dask.matrix.matrix import Matrix as Matrix
    from gum_dask.models.factors import Factors as Factors

__version__ = "0.1.0"

_HOMES = {
    "InputError": "errors",
    "Matrix": "matrix.matrix",
    "Factors": "models.factors",
    **dict.fromkeys(["read_matrix", "ingest", "read_factors"], "api.inputs"),
    "summarize": "api.summaries.summarize",
    **dict.fromkeys(["Summary", "load_summary"], "api.summaries.result"),
    "compare": "api.summaries.compare",
    "Comparison": "api.summaries.comparison",
    "GroupUtility": "api.estimator",
    "factorize": "api.training",
    "recommend": "api.recommendations.recommend",
    "Recommendations": "api.recommendations.result",
}
# A star import must work without scikit-learn, which the estimator needs.
__all__ = [name for name in _HOMES if name != "GroupUtility"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
