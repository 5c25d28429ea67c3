"""The items that go with each item."""

import copy
from typing import TYPE_CHECKING, Any

from gum_dask.declaring import documents
from gum_dask.io.folder import Location
from gum_dask.log import with_warnings
from gum_dask.options import Column, OutputOptions, ReadOptions, RelatedOptions
from gum_dask.planning.related import RelatedItems, find_related
from gum_dask.records import RelatedRecord
from gum_dask.report.recommendations import describe_related

if TYPE_CHECKING:
    import pandas as pd


class Related:
    """Each item's related items, as `related` returns them.

    Examples
    --------
    >>> gd.related("examples/orders.csv", top=4).to_dict()["top"]
    4
    """

    def __init__(self, stored: RelatedItems) -> None:
        self._stored = stored

    @property
    def warnings(self) -> list[str]:
        """What may make this result wrong, each with the option that settles it."""
        return list(self._stored.record["warnings"])

    def to_dict(self) -> RelatedRecord:
        """Return the content of related.json."""
        return copy.deepcopy(self._stored.record)

    def to_frame(self) -> "pd.DataFrame":
        """Return a row for each pair: `item`, `rank` from 1, `related` and `score`.

        `names` adds the columns `name` and `related_name`.
        """
        return self._stored.table().to_pandas()

    @documents(OutputOptions)
    def save(
        self,
        out: Location,
        out_format: str = "parquet",
        out_layout: str = "long",
        *,
        out_table: str | None = None,
        out_database: Any = None,
    ) -> None:
        """Write related.json and related/.

        Parameters
        ----------
        {options}
        """
        self._stored.save(out, OutputOptions.among(locals()))

    def __repr__(self) -> str:
        return with_warnings(describe_related(self._stored.record), self.warnings)


@documents(RelatedOptions)
def related(
    source: Any,
    top: int = 10,
    *,
    only_items: Any = None,
    exclude_items: Any = None,
    categories: Any = None,
    max_per_category: int | None = None,
    category_column: Column | None = None,
    item_weights: Any = None,
    weight_column: Column | None = None,
    missing_weight: float | None = None,
    names: Any = None,
    name_column: Column | None = None,
    user_ids: Any = None,
    item_ids: Any = None,
    **input_options: Any,
) -> Related:
    """List each item's `top` related items, as for "customers also bought".

    From a log, the score is the cosine of two items' sets of users, and a pair that chance could explain is left out.
    From factors, it is the cosine of their factors. The rules say which items may be on a list.

    Parameters
    ----------
    source : path, table, array, Matrix or Factors
        A log or a matrix, as for `read_matrix`, or a model's factors.
    {options}

    Returns
    -------
    Related
        The lists, in the order of the items.

    Examples
    --------
    >>> gd.related("examples/orders.csv", top=4).to_frame().columns.tolist()
    ['item', 'rank', 'related', 'score']
    """
    options = RelatedOptions.among(locals())
    return Related(find_related(source, options, ReadOptions.of(**input_options)))
