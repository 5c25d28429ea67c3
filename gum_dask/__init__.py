"""The k lists that serve a set of users best, and every user's exact top K.

Only the names in `__init__.pyi` are public. They load on first use, so that `gum-dask --help` stays quick.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# A star import must work without scikit-learn, which the estimator needs.
__all__ = [name for name in _names if name != "GroupUtility"]
