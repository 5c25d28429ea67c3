"""Files that hold a whole matrix: NumPy's .npy, SciPy's .npz and Matrix Market. None is ever unpickled."""

import math
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np
from scipy import sparse

from gum_dask.blocks import Blocks
from gum_dask.errors import InputError
from gum_dask.io.files import File
from gum_dask.io.side_files import read_id_list
from gum_dask.io.tables.chunks import TextFile
from gum_dask.matrix.arrays import matrix_from_array
from gum_dask.matrix.block import MAX_BLOCK_WORK, csr_from_parts
from gum_dask.matrix.matrix import Matrix
from gum_dask.matrix.repeats import combine_repeats
from gum_dask.matrix.reshape import transposed, with_ids
from gum_dask.matrix.selection import without_value
from gum_dask.models.factors import even_spans
from gum_dask.options import ReadOptions
from gum_dask.trace import warn

KINDS = {"npy": "a NumPy array", "npz": "a NumPy or SciPy archive", "mtx": "Matrix Market"}
# Empty rows and columns take no room in a file but do in memory, so a header may claim only so many.
MAX_CLAIMED_ROWS = 500_000_000
# Past the first number, the file must also be large enough to hold values for some of them.
MAX_UNBACKED_ROWS, MAX_ROWS_PER_BYTE = 20_000_000, 20
# A larger .npy file is read block by block.
MAX_WHOLE_BYTES = 2**30
# No compression that is accepted here packs numbers tighter.
_BEST_COMPRESSION = 1_100


def from_array(array: Any, options: ReadOptions, shown: str) -> Matrix:
    """A bare array, in memory or from a file, with the few options that apply to one."""
    options.allow_only(["missing_marker"], shown)
    marker = options.marker_number
    if options.missing_marker is not None and marker is None:
        raise InputError(f"--missing-marker is {options.missing_marker!r}, but {shown} holds only numbers.")
    may_repeat = sparse.issparse(array) and array.ndim == 2 and array.format in ("coo", "csr", "csc")
    if options.duplicates and may_repeat:
        array = _without_repeats(array.tocoo(), options.duplicates)
    matrix = matrix_from_array(array, keep_zeros=marker is not None)
    if may_repeat and array.nnz > matrix.nnz:
        n_repeats = array.nnz - matrix.nnz - int(np.isnan(array.data).sum())
        if n_repeats:
            warn(
                f"{shown}: repeated cells ({n_repeats:,}) were added up, as SciPy does. "
                "Confirm or change that with --duplicates."
            )
    if marker is not None:
        matrix = without_value(matrix, marker)
    return transposed(matrix) if options.transpose else matrix


def read_array_file(file: File, kind: str, options: ReadOptions) -> Matrix:
    shown = f"{file.shown}, which is {KINDS[kind]}"
    options.allow_only(["missing_marker"], shown)
    try:
        array = {"npy": _load_npy, "npz": _load_npz, "mtx": _load_matrix_market}[kind](file)
        if kind == "mtx" and sparse.issparse(array):
            array = _without_repeats(array, options.duplicates)
        matrix = from_array(array, options, shown)
    except InputError as error:
        raise InputError(str(error) if file.shown in str(error) else f"{file.shown}: {error}") from None
    except (ValueError, OverflowError, EOFError, KeyError, NotImplementedError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{file.shown} cannot be read as {KINDS[kind]}: {str(error).rstrip('.')}. Export it again."
        ) from None
    if kind != "mtx":
        return matrix
    rows, columns = (None if side is None else read_id_list(side) for side in _name_files(file))
    return with_ids(matrix, *((columns, rows) if options.transpose else (rows, columns)))


def without_name_files(files: Sequence[File]) -> list[File]:
    """A folder from 10x Genomics is one Matrix Market file and its names."""
    matrices = [file for file in files if file.suffix == ".mtx"]
    names = [file for file in files if re.search(r"(features|genes|barcodes)\.tsv(\.gz)?$", file.shown)]
    return matrices if len(matrices) == 1 and len(names) == len(files) - 1 else list(files)


def _name_files(file: File) -> list[File | None]:
    """The files that name the rows and the columns of `matrix.mtx`, where they lie beside it."""
    path = PurePosixPath(file.path)
    named = re.fullmatch(r"(?P<prefix>.*)matrix\.mtx(\.gz)?", path.name)

    def beside(*stems: str) -> File | None:
        if named is None or file.fs is None:
            return None
        for name in (f"{named['prefix']}{stem}.tsv{ending}" for stem in stems for ending in (".gz", "")):
            found = file.path.removesuffix(path.name) + name
            if file.fs.exists(found):
                shown = file.shown.removesuffix(path.name) + name
                return replace(file, shown=shown, path=found, size=file.fs.size(found) or 0, stamp="")
        return None

    return [beside("features", "genes"), beside("barcodes")]


def _without_repeats(cells: sparse.coo_array, rule: str | None) -> sparse.csr_array:
    rows = cells.astype(np.float64, copy=False).tocsr() if cells.dtype.kind in "biuf" else cells
    if rows.nnz == cells.nnz:
        return rows
    order = np.lexsort((cells.col, cells.row))
    indptr = np.searchsorted(cells.row[order], np.arange(cells.shape[0] + 1))
    values = csr_from_parts(cells.data[order].astype(np.float64), cells.col[order], indptr, cells.shape[1])
    return combine_repeats(values, rule)


def _check_claim(file: File, shape: Sequence[int], n_bytes: int, is_packed: bool) -> None:
    """Refuse a header's claim before anything is allocated for it."""
    if max(shape, default=0) > MAX_CLAIMED_ROWS:
        size = " × ".join(f"{side:,}" for side in shape)
        raise InputError(f"{file.shown} claims the shape {size}, and the limit is {MAX_CLAIMED_ROWS:,} a side.")
    if max(shape, default=0) > max(MAX_UNBACKED_ROWS, MAX_ROWS_PER_BYTE * file.size) and file.size:
        raise InputError(
            f"{file.shown} claims {max(shape):,} rows or columns in {file.size:,} bytes, so nearly all are empty, and "
            "each takes memory. Save it without the empty ones, or as a long table of user, item and value."
        )
    if file.size and n_bytes > file.size * (_BEST_COMPRESSION if is_packed else 1):
        raise InputError(
            f"{file.shown} has {file.size:,} bytes, but its header claims at least {n_bytes:,}. "
            "It is truncated or damaged: copy or export it again."
        )


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    formats = np.lib.format
    read = formats.read_array_header_1_0 if formats.read_magic(stream) == (1, 0) else formats.read_array_header_2_0
    shape, is_fortran, dtype = read(stream)
    if dtype.hasobject:
        raise InputError("It holds pickled objects, which are never loaded. Save an array of numbers.")
    return shape, is_fortran, dtype


def read_npy(file: File, block_rows: Callable[[tuple[int, ...], int], int | None]) -> "np.ndarray | RowBlocks":
    """`block_rows(shape, n_bytes)` says how many rows a task should read, or None to read the whole array here."""
    with file.open() as stream:
        shape, is_fortran, dtype = _npy_header(stream)
        n_bytes = math.prod(shape) * dtype.itemsize
        _check_claim(file, shape, n_bytes, file.compression() is not None)
        can_be_cut = len(shape) == 2 and n_bytes and not is_fortran and file.allows_ranges
        step = block_rows(shape, n_bytes) if can_be_cut else None
        if not step:
            return np.frombuffer(stream.read(n_bytes), dtype).reshape(shape, order="F" if is_fortran else "C")
        layout, spans = (file, stream.tell(), dtype, shape[1]), even_spans(shape[0], step)
    blocks = Blocks.of(spans, step * shape[1] * dtype.itemsize).map(_read_rows, layout)
    return RowBlocks(blocks, spans, shape[1], dtype)


class RowBlocks(NamedTuple):
    blocks: Blocks[np.ndarray]
    spans: list[tuple[int, int]]
    width: int
    dtype: np.dtype


def _read_rows(span: tuple[int, int], layout: tuple[File, int, np.dtype, int]) -> np.ndarray:
    (first, last), (file, start, dtype, width) = span, layout
    n_bytes = (last - first) * width * dtype.itemsize
    with file.open_raw() as raw:
        raw.seek(start + first * width * dtype.itemsize)
        content = raw.read(n_bytes)
    if len(content) < n_bytes:
        raise InputError(f"{file.shown} is too short for its shape. Copy or save it again.")
    return np.frombuffer(content, dtype).reshape(last - first, width)


def _load_npy(file: File) -> Any:
    found = read_npy(file, lambda shape, size: max(1, MAX_BLOCK_WORK // shape[1]) if size > MAX_WHOLE_BYTES else None)
    if isinstance(found, np.ndarray):
        return found
    import dask.array as da

    shapes = [(stop - start, found.width) for start, stop in found.spans]
    chunks = zip(found.blocks.to_delayed(), shapes, strict=True)
    return da.concatenate([da.from_delayed(chunk, shape, found.dtype) for chunk, shape in chunks])


def _load_npz(file: File) -> Any:
    with file.open_seekable() as raw, np.load(raw, allow_pickle=False) as archive:
        for member in archive.zip.infolist():
            with archive.zip.open(member) as stream:
                shape, _, dtype = _npy_header(stream)
            _check_claim(file, (), math.prod(shape) * dtype.itemsize, member.compress_type != zipfile.ZIP_STORED)
        if {"format", "shape"} <= set(archive.files):
            _check_claim(file, archive["shape"].tolist(), 0, False)
            raw.seek(0)
            return _checked(sparse.load_npz(raw))
        if len(archive.files) != 1:
            raise InputError(
                f"{file.shown} holds the arrays {', '.join(archive.files)}, but a matrix is one array, "
                "or what scipy.sparse.save_npz writes."
            )
        return archive[archive.files[0]]


def _checked(array: Any) -> Any:
    if array.format in ("csc", "bsr"):  # SciPy converts these without looking, and would write out of bounds
        array.check_format()
    return array


def _load_matrix_market(file: File) -> Any:
    from scipy.io import mminfo, mmread

    with file.open() as stream:
        n_rows, n_items, n_values, form, field, symmetry = mminfo(stream)
    if form == "coordinate":
        min_bytes = n_values * 4
    elif symmetry == "general":
        min_bytes = n_values * 2
    else:
        min_bytes = n_values * 0.5
    _check_claim(file, (n_rows, n_items), int(min_bytes) - 1, file.compression() is not None)
    with file.open() as stream:
        array = mmread(stream, spmatrix=False)
    _refuse_other_characters(file, b"" if field in ("integer", "pattern") else b".eEnaNA")
    return array


def _refuse_other_characters(file: File, in_numbers: bytes) -> None:
    """SciPy stops at the end of what it can read, so that 1,5 would be 1, and so would 1.5 in a file of integers."""
    source, allowed = TextFile(file, "latin-1"), b"0123456789+- \t\r\n" + in_numbers
    for chunk in source.chunks(0, None, None, is_whole=True):
        if chunk.data.translate(None, allowed):
            for line in re.finditer(rb"(?m)^(?!\s*%).*", chunk.data):
                if line[0].translate(None, allowed):
                    place, text = source.line_at(chunk.start + line.start()), line[0][:60].decode(errors="replace")
                    raise InputError(f"{place}: {text!r} has a number that is not of the header's type. Mend it.")
