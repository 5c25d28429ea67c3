"""Group utility maximization as a scikit-learn estimator."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gum_dask.api.summarize import summarize
from gum_dask.api.summary import stored_form
from gum_dask.declaring import documents
from gum_dask.errors import InputError, import_extra, whole_number
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.options import SummarizeOptions

import_extra("sklearn", "sklearn", "GroupUtility")

from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin  # noqa: E402
from sklearn.utils import check_random_state  # noqa: E402
from sklearn.utils.validation import check_array, check_is_fitted, validate_data  # noqa: E402


@documents(SummarizeOptions)
@dataclass(eq=False, repr=False)
class GroupUtility(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Group the samples by which of `n_groups` sets of `items_per_group` features sums highest for them.

    X is samples × features, dense or sparse, with NaN for missing. Pins, weights and categories go by feature name
    where X has names. The sizes default to fewer where X has too few features.

    Parameters
    ----------
    {options}
    random_state : int, RandomState or None, default=0
        The seed.

    Attributes
    ----------
    item_indices_ : array of shape (n_groups, items_per_group)
        Each group's features, best first.
    labels_ : array of shape (n_samples,)
        Each sample's group.
    components_ : array of shape (n_groups, n_features)
        A listed feature's weight, and 0 elsewhere.
    utility_, upper_bound_, summary_
        The whole `Summary`, and two of its figures.

    Examples
    --------
    >>> gd.GroupUtility(2, 1).fit([[5, 1], [4, 0], [0, 3]]).predict([[1, 2]]).tolist()
    [1]
    """

    n_groups: int | None = None
    items_per_group: int | None = None
    _: KW_ONLY
    method: str = "search"
    restarts: int | None = None
    init: Any = None
    threshold: float | None = None
    epsilon: float | None = None
    certify: bool = False
    time_limit: float | None = None
    item_weights: Any = None
    pin_items: Any = None
    categories: Any = None
    max_per_category: int | None = None
    random_state: Any = 0

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> "GroupUtility":
        values, options = self._checked(X, reset=True), self.get_params(deep=False)
        state = options.pop("random_state")
        seed = state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31 - 1)
        names = getattr(self, "feature_names_in_", None)
        for option in ("item_weights", "categories"):  # X fixes the features' order, so a plain list is clear here
            if names is not None and isinstance(options[option], list | tuple | np.ndarray):
                options[option] = dict(zip(names, options[option], strict=True))
        if self.init is None or isinstance(self.init, str):
            options |= self._sizes(values.shape[1])
        matrix = matrix_from_array(values, item_ids=names)
        summary = summarize(matrix, seed=int(seed), user_weights=_weights(sample_weight), **options)
        self.summary_, self.item_indices_ = summary, summary.item_indices
        self.labels_, self.utility_, self.upper_bound_ = np.array(summary.labels), summary.utility, summary.upper_bound
        item_weights = stored_form(summary).item_weights or {}
        self.components_ = np.zeros((len(self.item_indices_), values.shape[1]))
        for row, columns, ids in zip(self.components_, self.item_indices_, summary.item_ids, strict=True):
            row[columns] = [item_weights.get(str(item), 1.0) for item in ids]
        self._n_features_out = len(self.components_)
        return self

    @property
    def warnings(self) -> list[str]:
        """What may make the fitted lists wrong."""
        check_is_fitted(self)
        return self.summary_.warnings

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        return self.fit(X, sample_weight=sample_weight).labels_

    def transform(self, X: Any) -> np.ndarray:
        """Each sample's score for each group's list, (n_samples, n_groups)."""
        return self._scores(X)

    def predict(self, X: Any) -> np.ndarray:
        """The best group for each sample; the first on a tie."""
        return self._scores(X).argmax(axis=1).astype(np.int32)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The average item utility of X, so that scores compare across folds of different sizes."""
        best = self._scores(X).max(axis=1)
        return float(np.average(best, weights=_weights(sample_weight)) / self.item_indices_.shape[1])

    def _sizes(self, n_features: int) -> dict[str, int]:
        size = (
            min(SummarizeOptions.items_per_group, max(1, n_features - 1))
            if self.items_per_group is None
            else self.items_per_group
        )
        n_itemsets = math.comb(n_features, whole_number("items_per_group", size))
        n_groups = min(SummarizeOptions.n_groups, max(1, n_itemsets)) if self.n_groups is None else self.n_groups
        if whole_number("n_groups", n_groups) > n_itemsets:
            raise InputError(
                f"X has {n_features} feature(s), too few for {n_groups} different lists of {size}. "
                "Lower n_groups or items_per_group."
            )
        return {"n_groups": n_groups, "items_per_group": size}

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        listed = np.unique(self.item_indices_)
        values = sparse.csr_array(self._checked(X, reset=False)[:, listed], dtype=np.float64)
        values.data[np.isnan(values.data)] = 0
        # A sorted CSR product adds in column order, as `fit` does, so both break ties alike.
        return values.sorted_indices() @ self.components_[:, listed].T

    def _checked(self, X: Any, reset: bool) -> Any:
        floats = [np.float64, np.float32]
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=floats, ensure_all_finite="allow-nan")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags


def _weights(sample_weight: Any) -> np.ndarray | None:
    return None if sample_weight is None else check_array(sample_weight, ensure_2d=False, input_name="sample_weight")
