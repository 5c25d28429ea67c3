"""Tell a saved model from a matrix, for the commands that take either."""

import os
import zipfile
from contextlib import suppress
from typing import Any

from gum_dask.errors import InputError
from gum_dask.io.folder import Folder


def holds_factors(source: Any) -> bool:
    """Whether `source` is a folder from `factorize`, a saved Spark ALS model or implicit's .npz."""
    if not isinstance(source, str | os.PathLike) or os.fspath(source).startswith(("http:", "https:")):
        return False
    with suppress(InputError, OSError, zipfile.BadZipFile):  # the matrix reader says what is wrong with it
        place = Folder.at(source)
        if place.path.lower().endswith(".npz"):
            with place.fs.open(place.path) as file:
                return "user_factors.npy" in zipfile.ZipFile(file).namelist()
        return place.exists("factors.json") or place.exists("userFactors")
    return False
