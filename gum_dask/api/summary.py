"""Pickles of a fitted `GroupUtility` from release 0.1.0 look for these names here."""

from gum_dask.api.summaries.result import Summary, _values

__all__ = ["Summary", "_values"]
