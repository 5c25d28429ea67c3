"""The job of `ingest`: a new store from some inputs, or a store that grows by them."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from dask.base import tokenize

from gum_dask.blocks import compute
from gum_dask.errors import InputError
from gum_dask.io.files import File, find_files, is_location
from gum_dask.io.folder import Folder, Location, redact
from gum_dask.io.held_files import HeldFiles
from gum_dask.io.layouts.dates import OUTSIDE, Window, as_time
from gum_dask.io.layouts.reading import ROW_COUNTS
from gum_dask.io.layouts.saved_form import FORM_OPTIONS
from gum_dask.io.publish import check_spares, locate, read_success_marker
from gum_dask.io.selecting import selected
from gum_dask.io.side_content import SideFile
from gum_dask.io.sources import open_matrix
from gum_dask.io.sql.locations import database_at
from gum_dask.io.store import MANIFEST, is_store, read_store, write_store
from gum_dask.io.tables.table import EmptyTableError, NoRowsLeftError
from gum_dask.io.tables.words import plain_name
from gum_dask.log import logger
from gum_dask.matrix.dated import STEP_OPTIONS, log_of, remade
from gum_dask.matrix.events import NEVER, Events, as_date
from gum_dask.matrix.growing import combined, count_common_pairs, count_repeated_events
from gum_dask.matrix.ids.axis import Axis
from gum_dask.matrix.ids.loose import MIN_RESPELT_SHARE, loose_matches
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.repeats import RepeatedPairError
from gum_dask.options import ITEM_LISTS, ReadOptions
from gum_dask.records import Json
from gum_dask.spelling import flag
from gum_dask.trace import tracing, warn

# These are worked out again on all the rows, once the new ones are in.
_SELECTION = (*STEP_OPTIONS, *ITEM_LISTS, "half_life")
# New rows overlap the store if it has this share of those from its own days, and at least so many.
MIN_OVERLAP_SHARE, MIN_OVERLAP = 0.5, 5
MIN_SHARE_OF_COPY = 0.95
MIN_RESPELT = 3  # fewer may well be new ids


def ingest_into(out: Location, source: Any, options: ReadOptions) -> None:
    several = isinstance(source, list | tuple) and any(map(is_location, source))
    inputs = list(source) if several else [source]
    if several and len(inputs) > 1 and _manifest_at(out) is None:  # on the first night, there is no store yet
        inputs = [each for each in inputs if not _is_at(out, each)]
    stores = [each for each in inputs if is_location(each) and is_store(each)]
    others = [each for each in inputs if not any(each is store for store in stores)]
    if len(stores) > 1:
        raise InputError(f"{redact(stores[1])} is a second store. One store can grow by files, tables or a query.")
    replaced, is_read = _manifest_at(out), bool(stores) and _is_at(out, stores[0])
    files = _files_among(others)
    if not is_read:
        _refuse_losing_rows(out, replaced, files)
    if stores and others:
        check_spares(out, others)
        matrix, facts = _grown(stores[0], files, others, options)
    else:
        if options.given:  # without options, a store loses nothing
            check_spares(out, inputs)
        earlier = (_manifest_at(stores[0]) or {}) if stores else {}
        until = None if options.until is None else Window.of(options).until
        matrix = open_matrix(inputs if len(inputs) > 1 else inputs[0], options)
        is_cut = OUTSIDE in matrix.dropped or any(file.partition for file in files)
        held = HeldFiles.of(earlier) if earlier else HeldFiles({}).adding(files, until if is_cut else None)
        facts = {
            "held_files": list(held.by_path.values()),
            **{key: earlier[key] for key in ("grown",) if key in earlier},
        }

    def require_unchanged() -> None:
        if is_read and _manifest_at(out) != replaced:
            raise InputError(f"Another job has changed the store {redact(out)} meanwhile. Run this one again.")

    write_store(matrix, out, facts, require_unchanged)


def _is_at(out: Location, location: Any) -> bool:
    if not is_location(location) or str(location) == "-" or database_at(location) is not None:
        return False
    one, other = Folder.at(out), Folder.at(location)
    return one.holds(other) and other.holds(one)


def _manifest_at(location: Location) -> Json | None:
    folder = locate(location)
    if read_success_marker(folder) is None or not folder.exists(MANIFEST):
        return None
    return folder.read_json(MANIFEST, newest_version=float("inf"))


def _is_files(source: Any) -> bool:
    """Not stdin or a pipe, which can be read only once."""
    return is_location(source) and database_at(source) is None and str(source) != "-" and not Path(source).is_fifo()


def _files_among(inputs: list[Any]) -> list[File]:
    locations = list(filter(_is_files, inputs))
    return find_files(locations) if locations else []


def _refuse_losing_rows(out: Location, replaced: Json | None, files: list[File]) -> None:
    """A store that has grown may be the only copy of its earlier rows."""
    if replaced is None or "grown" not in replaced or not Folder.at(out).on_disk:
        return
    if replaced["grown"]["has_other_rows"] or not HeldFiles.of(replaced).are_all_among(files):
        raise InputError(
            f"The store {redact(out)} has grown, and holds rows that these inputs lack. Give it as an input too, or "
            "choose another --out. To start afresh, delete it."
        )


def _grown(store: Location, files: list[File], inputs: list[Any], options: ReadOptions) -> tuple[Matrix, Json]:
    old, manifest = read_store(store), _manifest_at(store) or {}
    options, held = _inherited(old, options), HeldFiles.of(manifest)
    parsing = _parsing(old, options)
    known, new = held.sort_out(files, parsing)
    tables = [each for each in inputs if not _is_files(each)]
    logger.info(f"The store holds {len(known):,} of the files already, and {len(new):,} are new.")
    with tracing() as trace:
        added, window = [part for each in tables if (part := _read(each, parsing))], Window.of(options)
        for part in added:
            _refuse_repeated_table(old, part, options)
        held = _without_lost_files(held, known, window.until)
        for since, some in _unread(held, known, new).items():
            part = _read(some, parsing if since <= window.since else parsing.changed(since=as_date(since)))
            has_later_rows = part is not None and part.events is not None and part.events.extent.last >= window.until
            held = held.adding(some, max(window.until, since) if has_later_rows else None)
            added += [part] if part else []
        for part in added:
            _check_fit(old, part, options)
        joined = _joined(old, added, options)
        is_selective = options.since is not None or (old.events is not None and bool(old.events.steps))
        for part in added:
            _refuse_other_spellings(old.item_axis, part.item_axis)
            # It is slow for many users, and each one who is spelt otherwise adds a row. A selection may hide that.
            if is_selective or joined.shape[0] - old.shape[0] >= MIN_RESPELT_SHARE * part.shape[0]:
                _refuse_other_spellings(old.user_axis, part.user_axis)
        matrix = selected(joined, options.without(["merge_items", "merge_column"]))
    source = {"grown_from": tokenize(manifest), "added": [part.source for part in added]}
    has_other_rows = bool(tables) or manifest.get("grown", {}).get("has_other_rows", not held.by_path)
    facts = {"held_files": list(held.by_path.values()), "grown": {"has_other_rows": has_other_rows}}
    return replace(matrix, source=source, warnings=trace.warnings), facts


def _refuse_repeated_table(old: Matrix, new: Matrix, options: ReadOptions) -> None:
    """Without dates, only its pairs can tell that a table was added before, or that it is a later copy of the whole."""
    if old.events is not None or options.duplicates in ("max", "last") or not (new.has_user_ids and new.has_item_ids):
        return
    if count_common_pairs(old, new) >= MIN_SHARE_OF_COPY * min(old.nnz, new.nnz) > 1:
        raise InputError(
            "The store has nearly the same pairs as this table, so its rows would count twice. Give only the rows that "
            "it lacks. If they really are new, give them as a file."
        )


def _without_lost_files(held: HeldFiles, known: list[File], until: int) -> HeldFiles:
    """Warn, once, of a file whose later rows are now due, but which has gone."""
    held, lost = held.noting_missing(known, until)
    if lost:
        warn(
            f"The store took {lost[0]['path']} only up to {as_date(lost[0]['until'])}, and it is no longer among the "
            "inputs. If it has later rows, they are missing. Give it again, under any name."
        )
    return held


def _unread(held: HeldFiles, known: list[File], new: list[File]) -> dict[int, list[File]]:
    """The files that have rows to give, by the time from which they do. An earlier `until` may have left some out."""
    by_time = defaultdict(list, {-NEVER: list(new)} if new else {})
    for file in known:
        if (until := held.held_until(file)) is not None:
            by_time[until].append(file)
    return by_time


def _inherited(old: Matrix, options: ReadOptions) -> ReadOptions:
    """The options, with those that the store was made with. Refuses what would lose rows, or needs lost ones."""
    saved, window = old.reading, Window.of(options)
    if not (old.has_user_ids and old.has_item_ids):
        raise InputError("The store has no ids, so new rows cannot be matched to its own. Ingest all rows together.")
    if old.events is None:
        lossy = [*(name for name in _SELECTION if name in saved), *["duplicates"] * (saved.get("duplicates") == "mean")]
        if lossy := lossy or [name for name in ("since", "until", "half_life") if name in options.given]:
            raise InputError(f"A store without dates cannot grow with {flag(lossy[0])}. Ingest all rows together.")
    elif window.until <= old.events.extent.last:
        raise InputError(
            f"--until would drop rows that the store holds, up to {as_date(old.events.extent.last)}. "
            "Give it to the job that reads the store."
        )
    if lists := [name for name in ITEM_LISTS if name in saved and name not in options.given]:
        raise InputError(f"The store keeps only a hash of its {flag(lists[0])}. Give that again.")
    if "merge_items" in saved and old.merges is None:
        raise InputError(
            "The store is from an earlier release, which did not keep --merge-items. Ingest all rows together."
        )
    if "since" in saved and as_time("--since", saved["since"]) > window.since:  # what has expired stays out
        if options.since is not None:
            warn(f"The store has already dropped its rows from before {saved['since']}, so it starts there.")
        options = options.changed(since=saved["since"])
    return options.with_defaults(
        {name: saved[name] for name in (*STEP_OPTIONS, "half_life", "duplicates") if name in saved}
    )


def _parsing(old: Matrix, options: ReadOptions) -> ReadOptions:
    form: Json = {
        "options": {name: old.reading[name] for name in FORM_OPTIONS if name in old.reading},
        "header": old.header,
    }
    form |= {"table": old.reading.get("table"), "transform": options.transform}
    parsing = replace(options.without([*_SELECTION, "until"]), saved_form=form)
    if old.merges is not None and options.merge_items is None:
        parsing = parsing.changed(merge_items=SideFile(None, old.merges, is_reused=True))
    return replace(parsing, keeps_dates=False) if old.events is None else replace(parsing, dates_for="A dated store")


def _read(source: Any, parsing: ReadOptions) -> Matrix | None:
    try:
        return open_matrix(source, parsing)
    except (EmptyTableError, NoRowsLeftError):  # a night without sales
        return None


def _check_fit(old: Matrix, new: Matrix, options: ReadOptions) -> None:
    if not (new.has_user_ids and new.has_item_ids):
        raise InputError("The new rows have no ids, so they cannot be matched to those of the store.")
    if new.reading.get("merge_items") != old.reading.get("merge_items"):
        raise InputError("--merge-items differs from the store's, whose rows are merged for good. Leave it out.")
    if old.reading.get("where") and "where" not in new.reading and "query" not in new.reading:
        raise InputError(
            f"The store has only the rows that meet {old.reading['where']}. Give --where for the new ones."
        )
    names = [plain_name(each.value_name or "") for each in (old, new)]
    if names[0] not in (names[1], "") and options.value_column is None:  # an earlier release did not keep it
        raise InputError(
            f"The store's values are {old.value_name}, but the new ones are {new.value_name}. Give --value-column."
        )
    if old.events is not None and new.events is not None:
        n_repeated, n_checked = count_repeated_events(old.events, new.events)
        if n_repeated >= max(MIN_OVERLAP_SHARE * n_checked, MIN_OVERLAP):
            raise InputError(
                f"The store already has most of the new rows from {as_date(new.events.extent.first)} to "
                f"{as_date(old.events.extent.last)}, so they would count twice. Give only the rows that it lacks."
            )


def _refuse_other_spellings(known: Axis, added: Axis) -> None:
    """One night's export that has lost its leading zeros would split those customers in two, for good."""
    if all(pa.types.is_integer(compute(each.id_blocks.block(0)).type) for each in (known, added)):
        return
    alike = known.spelt_like(sample := added.sample())
    matches = loose_matches(sample, alike).closest()
    matches = matches.where(~matches.is_exact)
    if len(matches.given) >= max(MIN_RESPELT, MIN_RESPELT_SHARE * len(sample)) and not known.tells_spellings_apart():
        raise InputError(
            f"The new rows spell {known.noun} ids otherwise than the store does, as "
            f"{sample[int(matches.given[0])].as_py()!r} for {alike[int(matches.known[0])].as_py()!r}. "
            "Export the ids as text, as the store has them."
        )


def _joined(old: Matrix, added: list[Matrix], options: ReadOptions) -> Matrix:
    """All the rows, before any selection."""
    parts: list[Matrix | Events] = [old, *added]
    window, duplicates = Window.of(options), options.duplicates
    if old.events is not None:
        logs = [replace(old.events, allowed=None, steps=()), *(part.events for part in added if part.events)]
        parts, duplicates = [part for log in logs for part in _within(log, window)], duplicates or old.events.duplicates
    elif old.value_name == ROW_COUNTS or "price_column" in old.reading:
        duplicates = duplicates or "sum"
    if not parts:
        raise InputError(f"--since {options.since} leaves no row, of the store or of the new ones. Check it.")
    try:
        matrix = combined(parts, duplicates)
    except RepeatedPairError as error:
        raise InputError(error.explain(f"a pair of the user {error.args[0]}")) from None
    if matrix.events is not None:
        until = None if window.until == NEVER else window.until
        matrix = replace(matrix, events=replace(matrix.events, until=until, half_life=options.half_life))
        matrix = remade(log_of(matrix, "")) if options.half_life else matrix
    reading = {name: value for name, value in old.reading.items() if name not in (*_SELECTION, "until")}
    dropped = sum((Counter(part.dropped) for part in (old, *added)), Counter[str]())
    return replace(replace(matrix, **old.origin), reading=reading, dropped=dict(dropped))


def _within(log: Events, window: Window) -> list[Events]:
    if window.since <= log.extent.first and log.extent.last < window.until:
        return [log]
    try:
        return [log.between(window.since, window.until)]
    except InputError:  # none of its events is left
        return []
