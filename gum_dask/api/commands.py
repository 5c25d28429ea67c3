"""The one table of commands, from which the subcommands and the pipeline steps are made."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gum_dask as gd
from gum_dask import options as declared
from gum_dask.declaring import Option, Options
from gum_dask.errors import InputError
from gum_dask.options.values import as_model
from gum_dask.spelling import flag


@dataclass(frozen=True)
class Command:
    function: str  # its name in the package
    kind: str  # of its result
    options: tuple[type[Options], ...]  # besides the input options
    help: str
    example: str
    main_options: str  # those that most people need, between spaces
    needs_out: bool = False
    saved_input: str | None = None  # the name of a saved result that it takes before its input

    @property
    def declared(self) -> dict[str, Option]:
        own = {name: each for group in self.options for name, each in group.declared.items()}
        return own | {name: each for name, each in declared.ReadOptions.declared.items() if name not in own}

    def check(self, keywords: Mapping[str, Any]) -> None:
        """Refuse what is wrong whatever the data, so that nobody waits for a large file or a cluster first."""
        for group in self.options:
            group.among(keywords)
        declared.ReadOptions.among(keywords)
        if self.function == "recommend" and (model := keywords.get("model")):
            from gum_dask.models.registry import ModelRequest, model_named  # slow to load, and --help does without it

            model_named(as_model("--model", model), ModelRequest(), "--model")
        if keywords.get("ways") and keywords.get("previous") is None:
            from gum_dask.evaluation.ways import WaySelection  # slow to load, and --help does without it

            WaySelection.of(declared.BacktestOptions.among(keywords))

    def check_outputs(self, source: Any, out: str, keywords: Mapping[str, Any]) -> None:
        """Refuse, before any work, a folder or a table that cannot be written, or that holds what must not be lost."""
        from gum_dask.io.publish import check_destination, check_spares
        from gum_dask.io.result_folders import result_folders
        from gum_dask.io.sql.writing import OutTable

        check_destination(out, self.kind)
        if self.function != "ingest":  # which checks for itself, since it may write a store again in its place
            saved = _as_list(keywords.get(self.saved_input)) if self.saved_input else []
            check_spares(out, [*saved, *(one for each in saved for one in result_folders(each)), *_as_list(source)])
        OutTable.for_input(declared.OutputOptions.among(keywords), source, keywords.get("table"))

    def run(self, source: Any, out: str | None, keywords: Mapping[str, Any]) -> Any:
        """Call the function, save its result if there is an `out`, and return the result's record."""
        from gum_dask.io.store import store_record

        self.check(keywords)
        given = {name: value for name, value in keywords.items() if name not in declared.OutputOptions.declared}
        saving = {name: keywords[name] for name in keywords.keys() - given.keys()}
        if out is not None:
            self.check_outputs(source, out, keywords)
        elif saving:
            raise InputError(f"{flag(min(saving))} goes with --out, which is not given.")
        if self.function == "ingest":
            return store_record(gd.ingest(source, str(out), **given))
        if self.function == "factorize":
            from gum_dask.planning.training import train_and_save  # unlike factorize, it fetches no factors

            return train_and_save(
                source, declared.TrainOptions.among(given), declared.ReadOptions.among(given), out
            ).record
        saved = [given.pop(self.saved_input)] if self.saved_input else []
        if self.function == "assign":
            result = gd.load_summary(*saved).assign(source, **given)
        else:
            result = getattr(gd, self.function)(*saved, source, **given)
        if out is not None:
            result.save(out, **saving)
        return result.to_dict()


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


_TABLE = [
    Command(
        "summarize",
        "summary",
        (declared.SummarizeOptions, declared.OutputOptions),
        "Choose K shared lists of L items, such as mailers, and who gets which.",
        "gum-dask summarize orders.csv -k 6 -l 4 --forecast 28d --backtest 3 \\\n"
        "    --control 0.1 --names products.csv --out mailing",
        "n_groups items_per_group forecast backtest control cost_per_user item_weights names max_users out where",
    ),
    Command(
        "recommend",
        "recommendations",
        (declared.RecommendOptions, declared.OutputOptions),
        "List each user's K best items, from a log, a forecast, trained factors or your own scores.\n\n"
        "With factors, the input options say how to read --exclude-pairs, --only-pairs, --new-users and --fallback.",
        "gum-dask recommend ratings.csv --top 10 --out lists\n"
        "gum-dask recommend orders.csv --forecast 28d --top 4 --out lists\n"
        "gum-dask recommend factors --top 10 --exclude-pairs orders.csv --out lists",
        "top model forecast backtest control names exclude_pairs out",
        needs_out=True,
    ),
    Command(
        "related",
        "related",
        (declared.RelatedOptions, declared.OutputOptions),
        "List the K items that go with each item, as for “customers also bought”, from a log or from factors.",
        "gum-dask related orders.csv --top 4 --out also-bought",
        "top names only_items out",
        needs_out=True,
    ),
    Command(
        "backtest",
        "backtest",
        (declared.BacktestOptions,),
        "Test on the end of a log, or on hidden pairs, which way of choosing lists would have done best.",
        "gum-dask backtest orders.csv -k 2-8 -l 4 --period 28d --out test",
        "n_groups items_per_group period cuts ways out where",
    ),
    Command(
        "evaluate",
        "backtest",
        (declared.EvaluateOptions,),
        "Score sent lists on the events that followed, and measure their effect against the control.",
        "gum-dask evaluate mailing orders.csv --out effect",
        "since until cost_per_user discount out",
        saved_input="result",
    ),
    Command(
        "assign",
        "summary",
        (declared.AssignOptions, declared.OutputOptions),
        "Apply a saved summary and its plan to other data.",
        "gum-dask assign mailing new-orders.csv --out next-mailing",
        "keep_groups control out",
        saved_input="summary",
    ),
    Command(
        "compare",
        "comparison",
        (declared.CompareOptions,),
        "Run the methods of summarize side by side, over a range of K.",
        "gum-dask compare ratings.csv -k 1-8 -l 3 --out comparison",
        "n_groups items_per_group methods out",
    ),
    Command(
        "ingest",
        "store",
        (),
        "Parse the input once into a store, which every command reads quickly.",
        "gum-dask ingest orders.csv --where 'quantity>0' --duplicates sum --out store",
        "out where duplicates user_column item_column value_column date_column",
        needs_out=True,
    ),
    Command(
        "factorize",
        "factors",
        (declared.TrainOptions,),
        "Train user and item factors, for recommend.",
        "gum-dask factorize ratings.csv --rank 32 --out factors",
        "model rank out",
        needs_out=True,
    ),
]
COMMANDS = {command.function: command for command in _TABLE}
