"""A result's plan as it is stored: the key `plan` of its record, and plan/ with what its side files held."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from gum_dask.blocks import Blocks, compute_all
from gum_dask.blocks.memory import FEW_USERS
from gum_dask.errors import InputError
from gum_dask.io.folder import Folder
from gum_dask.io.opt_outs import HashedIds
from gum_dask.io.result_tables import numbered_names, read_part, read_table, write_part
from gum_dask.io.side_content import SideFile, is_result
from gum_dask.io.writing import written
from gum_dask.matrix.block import Block, csr_from_parts
from gum_dask.matrix.matrix import Matrix
from gum_dask.options import RuleOptions
from gum_dask.records import Json

FORMAT_VERSION = 2
BESTSELLER_PAIRS = "bestseller_pairs"  # a side file that is no option: who has had which of the bestsellers
SideFiles = Mapping[str, SideFile]
# The record of a release without plans holds these options in full.
_RECORDED_WHOLE = ("forecast", "new_items", "control", "min_group_size", "max_group_size", "exclude_self")


@dataclass(frozen=True, eq=False)
class SavedPlan:
    options: Json = field(default_factory=dict)  # all but the side files, as a caller would write them
    reading: Json = field(default_factory=dict)  # how the log was read
    header: list[str] | None = None  # of that log
    side_files: SideFiles = field(default_factory=dict)
    lacks: tuple[str, ...] = ()  # the rules that a result of an earlier release had, and did not keep

    @classmethod
    def of(cls, record: Mapping, side_files: SideFiles | None, item_weights: Json | None = None) -> "SavedPlan":
        """`item_weights` are those that a summary keeps by themselves."""
        if "plan" not in record:
            return _from_earlier_release(record, item_weights)
        plan = record["plan"]
        return cls(plan["options"], plan["reading"], plan["header"], side_files or {}, tuple(plan.get("lacks", ())))

    def with_rest_of(self, other: "SavedPlan", names: Collection[str]) -> "SavedPlan":
        """With the other plan's values of these options too."""
        options = {name: value for name, value in other.options.items() if name in names}
        side_files = {name: side for name, side in other.side_files.items() if name in names}
        return replace(self, options=options | self.options, side_files={**side_files, **self.side_files})

    def with_hashed_opt_outs(self, has_user_ids: bool) -> "SavedPlan":
        """Positions name nobody, and stay as they are."""
        if not has_user_ids or "exclude_users" not in self.side_files:
            return self
        sides = {**self.side_files, "exclude_users": self.side_files["exclude_users"].as_hashes()}
        if (only := sides.get("only_users")) and (hashed := sides["exclude_users"].hashed):
            # Whoever is on that list and got nothing would be seen to have opted out.
            sides["only_users"] = replace(only, table=pa.table({"id": only.ids.filter(~hashed.holds(only.ids))}))
        return replace(self, side_files=sides)

    def record(self) -> Json:
        return {
            "format_version": FORMAT_VERSION,
            "options": self.options,
            "reading": self.reading,
            "header": self.header,
            "side_files": {name: _described(side) for name, side in self.side_files.items()},
            **({"lacks": list(self.lacks)} if self.lacks else {}),
        }


def _from_earlier_release(record: Mapping, item_weights: Json | None) -> SavedPlan:
    given, reading = record["options"], record.get("reading", {})
    options = {name: given[name] for name in _RECORDED_WHOLE if given.get(name)} | {"seed": record["seed"]}
    side_files = {}
    if item_weights is not None:
        table = pa.table([list(item_weights), list(item_weights.values())], pa.schema({"id": "utf8", "value": "f8"}))
        side_files["item_weights"] = SideFile(given.get("item_weights"), table, is_reused=True)
        options["missing_weight"] = 1
    if isinstance(pins := given.get("pin_items"), list):
        options["pin_items"] = pins
    had = {*given, *reading, *record["input"]} - {
        *options,
        *side_files,
        "user_ids",
        "item_ids",
        "new_users",
        "fallback",
    }
    lacks = tuple(name for name, each in RuleOptions.declared.items() if each.file and name in had)
    return SavedPlan(options, dict(reading), None, side_files, lacks)


def _described(side: SideFile) -> Json:
    if side.hashed is not None:
        return {"has_ids": True, "is_hashed": True}
    if side.table is not None:
        return {"has_ids": side.has_ids}
    inputs = [
        {
            "rows": list(matrix.block_rows),
            "has_user_ids": matrix.has_user_ids,
            "has_item_ids": matrix.has_item_ids,
            "is_result": is_result(matrix),
        }
        for matrix in side.matrices
    ]
    return {"inputs": inputs}


def write_side_files(folder: Folder, side_files: SideFiles | None) -> None:
    writes = []
    for name, side in (side_files or {}).items():
        if side.table is not None:
            write_part(folder, f"plan/{name}.parquet", side.table if side.hashed is None else side.hashed.to_table())
        for number, matrix in enumerate(side.matrices):
            place = f"plan/{name}-{number}"
            write_part(folder, f"{place}/items.parquet", pa.table({"item": matrix.item_ids}))
            names = numbered_names(place, len(matrix.blocks), "parquet")
            writes.append(written(folder, _write_block, Blocks.of(names), matrix.blocks, name == "user_weights"))
    compute_all(*writes)


def _write_block(folder: Folder, name: str, block: Block, has_values: bool) -> None:
    values = block.values
    columns = {"items": pa.ListArray.from_arrays(values.indptr, values.indices)}
    if has_values:
        columns["values"] = pa.ListArray.from_arrays(values.indptr, values.data)
    if block.user_ids is not None:
        columns["user"] = block.user_ids
    with folder.open(name, "wb") as file:  # excluded pairs may far outnumber the listed ones, so this must be quick
        parquet.write_table(pa.table(columns), file, use_dictionary=False, write_statistics=False)


def read_side_files(folder: Folder, record: Mapping, only: Collection[str] | None = None) -> SideFiles:
    plan = record.get("plan", {"side_files": {}, "format_version": FORMAT_VERSION})
    if plan["format_version"] > FORMAT_VERSION:
        raise InputError(f"The plan in {folder.shown} is from a newer gum-dask. Upgrade gum-dask.")
    found = {}
    for name, described in plan["side_files"].items():
        if only is not None and name not in only:
            continue
        given = record["options"].get(name, "as in the saved plan")
        if "inputs" in described:
            inputs = enumerate(described["inputs"])
            matrices = tuple(_read_matrix(folder, f"plan/{name}-{number}", each) for number, each in inputs)
            found[name] = SideFile(given, matrices=matrices, is_reused=True)
        elif described.get("is_hashed"):
            hashed = HashedIds.from_table(read_part(folder, f"plan/{name}.parquet", None))
            found[name] = SideFile(given, pa.table({"id": pa.array([], pa.string())}), is_reused=True, hashed=hashed)
        else:
            table = read_part(folder, f"plan/{name}.parquet", None)
            found[name] = SideFile(given, table, has_ids=described["has_ids"], is_reused=True)
    return found


def _read_matrix(folder: Folder, place: str, described: Json) -> Matrix:
    item_ids = read_part(folder, f"{place}/items.parquet", None)["item"].to_numpy()
    blocks = read_table(folder, place).map(_as_block, len(item_ids))
    n_users = sum(described["rows"])
    return Matrix(
        blocks=blocks.materialize(n_users) if n_users <= FEW_USERS else blocks,
        block_rows=tuple(described["rows"]),
        nnz=0,
        item_ids=item_ids,
        has_user_ids=described["has_user_ids"],
        has_item_ids=described["has_item_ids"],
        source={"lists" if described["is_result"] else "saved": place},
    )


def _as_block(table: pa.Table, n_items: int) -> Block:
    lists = table["items"].combine_chunks()
    items = lists.flatten().to_numpy().copy()
    values = np.ones(len(items), np.float32)
    if "values" in table.column_names:
        values = table["values"].combine_chunks().flatten().to_numpy().copy()
    user_ids = table["user"].combine_chunks() if "user" in table.column_names else None
    return Block(csr_from_parts(values, items, lists.offsets.to_numpy(), n_items), user_ids)
