from gum_dask.matrix.assignments import CONTROL as SHADOW  # noqa: F401
from gum_dask.matrix.assignments import MAILED  # noqa: F401
from gum_dask.matrix.assignments import NOT_SELECTED as ABSENT  # noqa: F401
from gum_dask.topk.offers.problem import OfferProblem as Market  # noqa: F401
