"""Who writes a result's parts: the workers that hold them or, where they cannot see the folder, the driver."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from gum_dask.blocks import Blocks, Delayed, compute, literal, persist, task
from gum_dask.blocks.scheduling import current_client
from gum_dask.io.folder import Folder


def writing_tasks(folder: Folder, write: Callable[..., Any], parts: Iterable[Sequence[Any]]) -> list[Delayed]:
    """A node for each `write(folder, *part)`. A part may hold nodes."""
    if _workers_see(folder):
        shared = literal(folder, "folder")
        return [task(write, shared, *part) for part in parts]
    kept = persist([task(tuple, list(part)) for part in parts])
    return [literal(write(folder, *compute([part])[0])) for part in kept]


def _workers_see(folder: Folder) -> bool:
    """A folder that is being written has a new, random name, so a worker that finds it has the same disk."""
    client = current_client()
    if client is None or not folder.on_disk:
        return True
    return all(client.run(os.path.isdir, folder.path, on_error="ignore").values())


def one_at_a_time(parts: Sequence[Delayed]) -> Iterator[Any]:
    """The values in order, for a driver that cannot hold them all."""
    return (compute([part])[0] for part in parts)
