"""A pipeline's record or plan, as a person reads it."""

import json
import os
from pathlib import Path

from gum_dask.log import printable
from gum_dask.records import Json, PipelineRecord
from gum_dask.report.recommendations import describe_health
from gum_dask.report.wording import utility


def describe_run(record: PipelineRecord, folder: str) -> str:
    """The record's relative paths start at `folder`. Results are shown by a path that works where the reader is."""

    def reachable(location: str) -> str:
        return location if "://" in location or location.startswith("~") else os.path.normpath(Path(folder, location))

    took = f" in {record['seconds']:.1f} s" if "seconds" in record else ""
    lines = [f"{record['pipeline']} for {record['date']}: {record['status']}{took}"]
    for name, step in record["steps"].items():
        took = f" in {step['seconds']:.1f} s" if "seconds" in step else ""
        lines += ["", f"{name} ({step['command']}): {step['status']}{took}"]
        details = _figures(step["figures"]) if "figures" in step else _options(step["options"])
        if "last_result" in step:
            details.append(f"last result: {reachable(step['last_result'])}")
        lines += [f"  {detail}" for detail in [*details, f"out: {reachable(step['out'])}"]]
    return "\n".join(map(printable, lines))


def _options(options: Json) -> list[str]:
    return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in options.items()]


def _figures(figures: Json) -> list[str]:
    parts = [f"{figures['n_users']:,} users × {figures['n_items']:,} items"]
    if "utility" in figures:
        parts.append(f"utility {utility(figures['utility'])}")
    if "effect_low" in figures:  # a gain over the baseline would be taken for the effect
        parts.append(
            "effect {effect:+.3g} hits per mailed user (95%: {effect_low:+.3g} to {effect_high:+.3g})".format(**figures)
        )
    elif "recall" in figures:
        gain = f", {figures['gain']:+.1%} over the baseline" if "gain" in figures else ""
        parts.append(f"recall {figures['recall']:.4f}{gain}")
    if "precision" in figures:
        parts.append("exact lists" if figures["exact"] else f"precision {figures['precision']:.4f}")
    previous = figures.get("previous", {})
    if "moved" in previous:  # it cannot be told where users have no ids
        parts.append(f"{previous['moved_served']:,} served users moved ({previous['moved_share']:.1%})")
    return [", ".join(parts), *([describe_health(figures)] if "full_list_share" in figures else [])]
