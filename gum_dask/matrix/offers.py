"""TEMPORARY"""

from gum_dask.matrix.assignments import as_ranks
from gum_dask.matrix.mailing import Mailing as Offers

__all__ = ["Offers", "as_ranks"]
