"""Per-user data in blocks, and the Dask graphs that work on them. No other package builds a graph by itself."""

from dask.delayed import Delayed

from gum_dask.blocks.collection import Blocks, compute_all, persist_all
from gum_dask.blocks.local import LocalBlocks
from gum_dask.blocks.tasks import compute, literal, persist, task

__all__ = ["Blocks", "Delayed", "LocalBlocks", "compute", "compute_all", "literal", "persist", "persist_all", "task"]
