"""Saved recommendations, opened again."""

from gum_dask.api.recommendations import Recommendations
from gum_dask.io.folder import Location
from gum_dask.planning.personal.loading import load_lists


def load_recommendations(location: Location) -> Recommendations:
    """Open a folder that `Recommendations.save` or `gum-dask recommend` wrote.

    Earlier releases saved no scores with the layout `wide`, so theirs are NaN.

    Parameters
    ----------
    location : path or URL
        The folder.

    Returns
    -------
    Recommendations
        With its lists, its figures and its plan.

    Examples
    --------
    >>> gd.recommend(np.eye(2), np.eye(2), top=1, item_ids=["tea", "jam"]).save("lists")
    >>> gd.load_recommendations("lists").item_ids.tolist()
    [['tea'], ['jam']]
    """
    return Recommendations(load_lists(location))
