"""What a release promises, as plain JSON: its signatures, its flags and its seeded results.

Run in a checkout of the release, `python -m tests.release.snapshot > FILE` writes the file that the tests compare with.
"""

import hashlib
import inspect
import json
import pickle
import pickletools
from functools import partial
from pathlib import Path

import numpy as np
import typer
from scipy import sparse

import gum_dask as gd
from gum_dask.cli.main import app

EXAMPLES = Path(__file__).parents[2] / "examples"
RATINGS, TITLES = EXAMPLES / "ratings.csv", EXAMPLES / "titles.csv"
RESULT_MEMBERS = {
    "Matrix": "shape nnz user_ids item_ids to_dask_array",
    "Factors": "shape rank user_factors item_factors user_ids item_ids",
}


def parameters(function):
    return [[name, each.kind.name, repr(each.default)] for name, each in inspect.signature(function).parameters.items()]


def signatures():
    """The parameters of each public function and method; None for an attribute."""
    found = {name: parameters(getattr(gd, name)) for name in gd.__all__ if name.islower()}
    found["GroupUtility"] = parameters(gd.GroupUtility)
    values = np.eye(3)
    results = [gd.read_matrix(values), gd.read_factors(values, values), gd.recommend(values, values, 1)]
    results += [gd.summarize(values, 1, 1), gd.compare(values, 1, 1), gd.GroupUtility(1, 1).fit(values)]
    for result in results:
        kind = type(result)
        own = [name for name in {**vars(kind), **vars(result)} if not name.startswith(("_", "set_"))]
        for name in RESULT_MEMBERS[kind.__name__].split() if kind.__name__ in RESULT_MEMBERS else own:
            member = getattr(result, name)
            found[f"{kind.__name__}.{name}"] = parameters(member) if inspect.ismethod(member) else None
    return found


def flags():
    """For each command, its arguments in order, and what each flag takes."""

    def takes(each):
        is_switch = getattr(each, "is_flag", False)
        return {"switch": is_switch, "repeats": each.multiple or each.nargs == -1, "required": each.required}

    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        options = [each for each in command.params if each.param_type_name == "option"]
        found[name] = {spelling: takes(each) for each in options for spelling in [*each.opts, *each.secondary_opts]}
        found[name]["arguments"] = [takes(each) for each in command.params if each not in options]
    return found


def pickled_modules():
    """The modules that the pickle of a fitted estimator names."""
    stream = pickle.dumps(gd.GroupUtility(1, 1).fit(np.eye(3)))
    return sorted({text for _, text, _ in pickletools.genops(stream) if str(text).startswith("gum_dask")})


def digest(array):
    return hashlib.sha256(json.dumps(np.asarray(array).tolist()).encode()).hexdigest()[:16]


def signed_values():
    rng = np.random.default_rng(1)
    return sparse.csr_array(rng.integers(-2, 6, (300, 12)) * (rng.random((300, 12)) < 0.4))


def whole_factors():
    """Small whole numbers: their products are exact on every machine, and tie often."""
    rng = np.random.default_rng(2)
    return rng.integers(-3, 4, (900, 16)).astype(np.float32), rng.integers(-3, 4, (200, 16)).astype(np.float32)


def summary_of(source, n_groups=4, items_per_group=3, **options):
    summary = gd.summarize(source() if callable(source) else source, n_groups, items_per_group, **options)
    record = summary.to_dict()
    figures = {key: round(record[key], 4) for key in ("utility", "top_l_utility", "upper_bound")}
    held_out = {key: round(each["mean"], 6) for key, each in record.get("holdout", {}).items() if key == "summary"}
    return {"lists": summary.item_ids.tolist(), "labels": digest(summary.labels), **figures, **held_out}


def lists_of(**options):
    top = gd.recommend(*whole_factors(), **options)
    return {"items": digest(top.item_indices), "counts": digest(top.counts), "users": digest(top.user_ids)}


def comparison():
    rows = gd.compare(signed_values(), "1-3", 2, methods="search,kma,kms,top-l", seed=3).to_dict()["rows"]
    return [[row["k"], row["method"], round(row["utility"], 4)] for row in rows]


METHODS = "search kmax greedy lazy-greedy stochastic-greedy optimal top-l random smart kcpgc"
JOBS = {f"summarize {name}": partial(summary_of, signed_values, 3, 2, method=name, seed=5) for name in METHODS.split()}
JOBS |= {
    "summarize a file": partial(summary_of, RATINGS, names=TITLES, certify=True),
    "summarize under rules": partial(summary_of, RATINGS, categories=TITLES, max_per_category=1, seed=1),
    "summarize with weights": partial(
        summary_of, signed_values, user_weights=np.arange(300) % 3, item_weights=np.arange(12) / 4, pin_items=[2]
    ),
    "summarize with a holdout": partial(summary_of, signed_values, holdout=0.3, seed=2),
    "summarize factors": partial(summary_of, whole_factors, method="kmax"),
    "compare": comparison,
    "recommend": partial(lists_of, top=7),
    "recommend by brute force": partial(lists_of, top=3, method="brute", exclude_items=[0, 5]),
    "recommend with exclusions": partial(
        lists_of, exclude_pairs=np.arange(900)[:, None] % 7 == np.arange(200) % 7, only_users=[4, 800, 2]
    ),
}

if __name__ == "__main__":
    promised = {"signatures": signatures(), "flags": flags(), "results": {name: job() for name, job in JOBS.items()}}
    lines = [
        f"{json.dumps(part)}: {{\n"
        + ",\n".join(f"{json.dumps(key)}: {json.dumps(content[key])}" for key in content)
        + "}"
        for part, content in promised.items()
    ]
    print("{" + ",\n".join([*lines, f'"pickled_modules": {json.dumps(pickled_modules())}']) + "}")
