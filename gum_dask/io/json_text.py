"""Arrow values as JSON text. Arrow has no JSON writer, and making Python objects of millions of rows takes minutes."""

import json

import pyarrow as pa
import pyarrow.compute as pc


def as_json(values: pa.Array) -> pa.Array:
    """Each value's JSON text."""
    if pa.types.is_list(values.type):
        starts = pc.subtract(values.offsets, values.offsets[0])
        texts = _between("[", pc.binary_join(pa.ListArray.from_arrays(starts, as_json(values.flatten())), ","), "]")
    elif not pa.types.is_string(values.type):
        texts = values.cast(pa.string())
    else:
        needs_escapes = pc.match_substring_regex(values, r'[\x00-\x1f"\\\x{85}\x{2028}\x{2029}]').fill_null(False)
        escaped = pa.array(list(map(json.dumps, values.filter(needs_escapes).to_pylist())), pa.string())
        texts = pc.replace_with_mask(_between('"', values, '"'), needs_escapes, escaped)
    return texts.fill_null("null")


def as_json_lines(batch: pa.RecordBatch) -> pa.Buffer:
    fields = [_between(f'"{name}":', as_json(batch[name]), "") for name in batch.schema.names]
    lines = _between("{", pc.binary_join_element_wise(*fields, ","), "}\n")
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")[0].as_buffer()


def _between(before: str, texts: pa.Array, after: str) -> pa.Array:
    return pc.binary_join_element_wise(before, texts, after, "")
