"""Who writes a result's parts: the workers that hold them or, where they cannot see the folder, the driver."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from gum_dask.blocks import Blocks
from gum_dask.blocks.scheduling import current_client
from gum_dask.io.folder import Folder

Result = TypeVar("Result")


def written(folder: Folder, write: Callable[..., Result], first: Blocks[Any], *others: Any) -> Blocks[Result]:
    """The results of `write(folder, block, *others)`, with `others` as in `Blocks.map`. Compute them once."""
    if _workers_see(folder):
        return first.map(partial(write, folder), *others)
    return Blocks.of(write(folder, *part) for part in first.zip(*others).persist().one_at_a_time())


def _workers_see(folder: Folder) -> bool:
    """A folder that is being written has a new, random name, so a worker that finds it has the same disk."""
    client = current_client()
    if client is None or not folder.on_disk:
        return True
    return all(client.run(os.path.isdir, folder.path, on_error="ignore").values())
