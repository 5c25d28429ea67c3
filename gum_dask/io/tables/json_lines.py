"""JSON Lines: one object a line, whose keys are the columns."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import json as arrow_json

from gum_dask.errors import InputError
from gum_dask.io.tables.chunks import Chunk, TextFile, TextRange
from gum_dask.io.tables.faults import SKIP_ADVICE, ReadError
from gum_dask.io.tables.table import SAMPLE_ROWS, SKIPPED, Batch, Request, Table, check_width
from gum_dask.io.tables.typed import as_column


@dataclass(frozen=True)
class JsonPiece(TextRange):
    schema: pa.Schema  # as the sample has it

    def batches(self, request: Request, tally: Counter[str]) -> Iterator[Batch]:
        for chunk in self.source.chunks(self.start, self.stop, None, self.is_whole):
            columns = self._parse_typed(chunk, request)
            if columns is None:
                objects = [found for _, found in _objects(chunk, request.skip_bad_lines, tally)]
                self._check_keys({key for found in objects for key in found}, request)
                columns = {at: _column(objects, self.schema.names[at]) for at in request.columns}
            yield Batch(columns, partial(_place, chunk), tally, request.skip_bad_lines)

    def _parse_typed(self, chunk: Chunk, request: Request) -> dict[int, pa.Array] | None:
        """None where a line is damaged or a value has another type than in the sample, as when ids turn to text."""
        fields = [
            field.with_type(pa.float64()) if kind == "number" and field.type == pa.int64() else field
            for field, kind in ((self.schema.field(at), kind) for at, kind in request.columns.items())
        ]
        others = "ignore" if "id" in request.columns.values() else "error"
        try:
            table = arrow_json.read_json(
                pa.BufferReader(chunk.data),
                arrow_json.ReadOptions(use_threads=False, block_size=len(chunk.data) + 1),
                arrow_json.ParseOptions(explicit_schema=pa.schema(fields), unexpected_field_behavior=others),
            )
        except pa.ArrowException:
            return None
        if len(table) != chunk.data.count(b"\n") and len(table) != sum(
            map(bool, map(bytes.strip, chunk.data.splitlines()))
        ):
            return None  # Arrow also takes several objects on a line, and one over several
        return {at: column.combine_chunks() for at, column in zip(request.columns, table.columns, strict=True)}

    def _check_keys(self, keys: set[str], request: Request) -> None:
        """In a wide table, which asks for no ids by kind, a key that the sample lacks would be a lost item."""
        new = keys - set(self.schema.names)
        if new and "id" not in request.columns.values():
            raise InputError(
                f"{self.source.file.shown} has the key {min(new)!r} further down, but not in its first lines. "
                "Give every line the same keys, or export it in long layout."
            )


def open_json_lines(source: TextFile, head: tuple[int, str]) -> Table:
    start, text = head
    if text.lstrip().startswith("["):
        raise InputError(f"{source.file.shown} is a JSON array. Write one object a line, as `jq -c '.[]'` does.")
    sampled = Chunk(source, start, text.encode())
    objects = [found for _, found in islice(_objects(sampled, True, Counter()), SAMPLE_ROWS)]
    objects = objects or [found for _, found in _objects(sampled, False, Counter())]
    names = list(dict.fromkeys(key for found in objects for key in found))
    check_width(len(names), source.file.shown)
    sample = [_column(objects, name) for name in names]
    schema = pa.schema(zip(names, (column.type for column in sample), strict=True))
    ranges = source.ranges(start)
    pieces = [JsonPiece(source, start, stop, len(ranges) == 1, schema) for start, stop in ranges]
    return Table(source.file.shown, "JSON Lines", names, sample, list(pieces))


def _objects(chunk: Chunk, skip_bad_lines: bool, tally: Counter[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's offset and object."""
    offset = chunk.start
    for line in chunk.data.splitlines(keepends=True):
        found = _parse(line)
        if isinstance(found, dict):
            yield offset, found
        elif line.strip() and skip_bad_lines:
            tally[SKIPPED] += 1
        elif line.strip():
            raise ReadError(
                f"{chunk.source.line_at(offset)}: the line is not one whole JSON object, as JSON Lines requires. "
                "Mend it",
                SKIP_ADVICE,
            )
        offset += len(line)


def _parse(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _column(objects: list[dict[str, Any]], name: str) -> pa.Array:
    column = as_column([found.get(name) for found in objects]).combine_chunks()
    return column.cast(pa.string()) if column.type == pa.null() else column


def _place(chunk: Chunk, row: int) -> str:
    return chunk.source.line_at(next(islice(_objects(chunk, True, Counter()), row, None))[0])
