"""Refuse a file that was delivered twice, since each of its rows would count twice."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from gum_dask.errors import InputError
from gum_dask.io.files import File
from gum_dask.io.tables.opening import container_of, open_files
from gum_dask.io.tables.text import TextStyle
from gum_dask.options import ReadOptions
from gum_dask.trace import muted

HEAD_BYTES = 2**16


def refuse_duplicate_files(files: list[File], options: ReadOptions) -> None:
    """Files are read to their ends only if they begin alike, and uncompressed ones only if their sizes agree."""
    files = [file for file in files if file.schema is None]  # a Delta table's own log says which files count
    # Under different key=value folders, the same bytes are different rows.
    groups = _alike([files], lambda file: file.partition)
    if not any(file.is_named_as_archive for file in files):
        groups = _alike(groups, lambda file: file.size)
    for first, second, *_ in _alike(_alike(groups, partial(_digest, head_only=True)), _digest):
        if has_rows(first, options):
            raise InputError(
                f"{first.shown} and {second.shown} have the same content, so each of their rows would count twice. "
                "Remove one of them, or name the files that you mean."
            )


def _alike(groups: list[list[File]], key: Callable[[File], Hashable]) -> list[list[File]]:
    """The groups, split by `key`. A file that is left alone has no copy."""
    numbered = [(number, file) for number, group in enumerate(groups) if len(group) > 1 for file in group]
    split = defaultdict(list)
    with ThreadPoolExecutor(8) as pool:  # an object store answers slowly, but many requests at a time
        for (number, file), found in zip(numbered, pool.map(key, [file for _, file in numbered]), strict=True):
            split[number, found].append(file)
    return [group for group in split.values() if len(group) > 1]


def _digest(file: File, head_only: bool = False) -> bytes:
    """Of the content without its compression. A workbook is a zip archive too, but of many parts."""
    is_whole_archive = file.compression() == "zip" and container_of(file) in ("workbook", "npz")
    digest = hashlib.sha256()
    with file.open_raw() if is_whole_archive else file.open() as stream:
        if head_only:
            digest.update(stream.read(HEAD_BYTES))
        else:
            while chunk := stream.read(2**20):
                digest.update(chunk)
    return digest.digest()


def has_rows(file: File, options: ReadOptions) -> bool:
    """The exports of two days without sales are alike, and do no harm."""
    try:
        with muted():
            return open_files([file], options, TextStyle()).sampled_rows > 0
    except InputError:  # if that matters, reading all the files raises it again
        return False
