"""The files whose rows a store holds, so that it can grow by the others alone."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from gum_dask.errors import InputError
from gum_dask.io.duplicate_files import has_rows
from gum_dask.io.files import File
from gum_dask.options import ReadOptions
from gum_dask.records import Json


@dataclass(frozen=True)
class HeldFiles:
    # Each file's identity; its `content`, unless an earlier release stored it; and `until`, if it cut any rows.
    by_path: dict[str, Json]

    @classmethod
    def of(cls, manifest: Json) -> "HeldFiles":
        source = manifest["input"]
        while "store" in source:  # it was made from another store
            source = source["input"]
        earlier = [file | {"until": manifest.get("events", {}).get("until")} for file in source.get("files", [])]
        return cls({file["path"]: file for file in manifest.get("held_files", earlier)})

    def held_until(self, file: File) -> int | None:
        content = None if (path := file.identity()["path"]) in self.by_path else _content(file)
        entries = (each for each in self.by_path.values() if each["path"] == path or content == each.get("content", ""))
        return next(entries)["until"]

    def adding(self, files: list[File], until: int | None) -> "HeldFiles":
        with ThreadPoolExecutor(8) as pool:  # an object store answers slowly, but many requests at a time
            added = {each["path"]: each | {"until": until} for each in pool.map(_described, files)}
        contents = {each["content"] for each in added.values()}  # a file may have been moved
        return HeldFiles(
            {path: each for path, each in self.by_path.items() if each.get("content") not in contents} | added
        )

    def sort_out(self, files: list[File], options: ReadOptions) -> tuple[list[File], list[File]]:
        """Those that it holds, perhaps under another name; and the new ones."""
        paths = {file.identity()["path"] for file in files}
        by_content = {each["content"]: path for path, each in self.by_path.items() if "content" in each}
        held, new = [], []
        for file in files:
            now = file.identity()
            if (before := self.by_path.get(now["path"])) is not None:
                is_untouched = now["stamp"] and now.items() <= before.items()
                if not (is_untouched or _content(file) == before.get("content")):
                    raise InputError(
                        f"{file.shown} has changed since the store took its rows, which cannot be taken out again. "
                        "Put its new rows in a file of their own, or make a new store from all the files."
                    )
                held.append(file)
            elif (other := by_content.get(_content(file))) is None:
                new.append(file)
            elif other in paths and has_rows(file, options):
                raise InputError(f"{file.shown} has the same content as {other}, which the store holds. Remove it.")
            else:
                held.append(file)
        return held, new

    def noting_missing(self, files: list[File], moment: int) -> tuple["HeldFiles", list[Json]]:
        """With those that were cut before `moment`, and that are found to be absent from `files` for the first time."""
        paths = {file.identity()["path"] for file in files}
        cut = [
            each for each in self.by_path.values() if (each["until"] or moment) < moment and "is_missing" not in each
        ]
        if absent := [each for each in cut if each["path"] not in paths]:
            moved = {_content(file) for file in files if file.identity()["path"] not in self.by_path}
            absent = [each for each in absent if each.get("content") not in moved]
        return HeldFiles(self.by_path | {each["path"]: each | {"is_missing": True} for each in absent}), absent

    def are_all_among(self, files: list[File]) -> bool:
        given = {identity["path"]: identity for identity in map(File.identity, files)}
        return all(path in given and given[path].items() <= each.items() for path, each in self.by_path.items())


def _described(file: File) -> Json:
    return file.identity() | {"content": _content(file)}


def _content(file: File) -> str:
    """Under different key=value folders, the same bytes are different rows."""
    return "/".join([*map("=".join, file.partition), file.fingerprint()])
