"""Time zones by name, at the end of a date's text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# The offsets are in hours east of UTC. Exports use each of these for one zone only.
_OFFSETS = {
    **dict.fromkeys(("UTC", "GMT", "WET"), 0),
    **dict.fromkeys(("CET", "WEST", "WAT", "MEZ"), 1),
    **dict.fromkeys(("CEST", "EET", "SAST", "CAT", "MESZ"), 2),
    **dict.fromkeys(("EEST", "MSK", "EAT"), 3),
    **dict.fromkeys(("SGT", "HKT", "AWST"), 8),
    **dict.fromkeys(("JST", "KST"), 9),
    **{"ACST": 9.5, "AEST": 10, "ACDT": 10.5, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"BRT": -3, "EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8, "AKDT": -8, "AKST": -9, "HST": -10},
}
_NAME = r"(?:GMT|UTC) ?[-+]\d\d?(?::?\d\d)?|[A-Z][A-Za-z]+/[\w/+-]+|[A-Z]{3,5}"
_ZONED = rf"^(?P<local>.*\d:\d\d[\d:.,]*(?: ?[AaPp][Mm])?) \[?(?P<zone>{_NAME})\]?(?: \(.*\))?$"


def split_zones(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Each cell without its zone's name, and that name or ""."""
    local, zones = pc.extract_regex(cells, _ZONED).flatten()
    return pc.coalesce(local, cells), zones.fill_null("").to_numpy(zero_copy_only=False)


def in_utc(local_seconds: np.ndarray, zone: str) -> np.ndarray:
    """NaN for an unknown zone. An hour that the clocks repeat is taken as the first."""
    import pandas as pd

    if zone in _OFFSETS:
        return local_seconds - 3600 * _OFFSETS[zone]
    if offset := re.fullmatch(r"(?:GMT|UTC) ?([-+])(\d\d??):?(\d\d)?", zone):
        return local_seconds - int(f"{offset[1]}60") * (60 * int(offset[2]) + int(offset[3] or 0))
    if "/" not in zone:
        return np.full(len(local_seconds), np.nan)
    local = pd.to_datetime(np.floor(local_seconds), unit="s", errors="coerce")
    try:
        zoned = local.tz_localize(zone, ambiguous=np.ones(len(local), bool), nonexistent="shift_forward")
    except (KeyError, ValueError):
        return np.full(len(local_seconds), np.nan)
    return local_seconds + (zoned.tz_convert(None) - local).total_seconds().to_numpy()


def unknown_zone(cell: pa.Scalar) -> str | None:
    """Such as CST, which is used in China, Cuba and the USA."""
    zone = split_zones(pa.array([str(cell.as_py())]))[1][0]
    return zone if zone and np.isnan(in_utc(np.zeros(1), zone)[0]) else None
