"""The one table of commands, from which the subcommands and the pipeline steps are made."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gum_dask as gd
from gum_dask import options as declared
from gum_dask.declaring import Option, Options
from gum_dask.errors import InputError
from gum_dask.spelling import flag


@dataclass(frozen=True)
class Command:
    function: str  # its name in the package
    kind: str  # of its result
    options: tuple[type[Options], ...]  # besides the input options
    help: str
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
        if keywords.get("ways") and keywords.get("previous") is None:
            from gum_dask.api.evaluation.ways import Lineup  # slow to load, and --help does without it

            Lineup.of(declared.BacktestOptions.among(keywords))

    def run(self, source: Any, out: str | None, keywords: Mapping[str, Any]) -> Any:
        """Call the function, save its result if there is an `out`, and return the result's record."""
        from gum_dask.io.publish import check_destination
        from gum_dask.io.sql.writing import OutTable
        from gum_dask.io.store import store_record

        self.check(keywords)
        given = {name: value for name, value in keywords.items() if name not in declared.OutputOptions.declared}
        saving = {name: keywords[name] for name in keywords.keys() - given.keys()}
        if out is not None:
            check_destination(out, self.kind)
            OutTable.for_input(declared.OutputOptions.of(**saving), source)
        elif saving:
            raise InputError(f"{flag(min(saving))} goes with --out, which is not given.")
        if self.function == "ingest":
            return store_record(gd.ingest(source, str(out), **given))
        if self.function == "factorize":
            from gum_dask.api.training import train_and_save  # unlike factorize, it fetches no factors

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


_TABLE = [
    Command(
        "summarize",
        "summary",
        (declared.SummarizeOptions, declared.OutputOptions),
        "Find the K lists of L items that serve the users best, and who gets which.\n\n"
        "INPUT is a user × item matrix in any layout, or a model's factors, such as a folder from factorize.",
    ),
    Command(
        "assign",
        "summary",
        (declared.AssignOptions, declared.OutputOptions),
        "Apply a saved summary and its plan to other data.",
        saved_input="summary",
    ),
    Command(
        "backtest",
        "backtest",
        (declared.BacktestOptions,),
        "Test on the end of a dated log which way of choosing lists would have done best.",
    ),
    Command(
        "evaluate",
        "backtest",
        (declared.EvaluateOptions,),
        "Score a saved summary, saved recommendations or a table of user and item on the events that followed.",
        saved_input="result",
    ),
    Command("compare", "comparison", (declared.CompareOptions,), "Run methods side by side over a range of K."),
    Command("ingest", "store", (), "Parse the input once into a store, which every command reads quickly.", True),
    Command("factorize", "factors", (declared.TrainOptions,), "Train user and item factors.", True),
    Command(
        "recommend",
        "recommendations",
        (declared.RecommendOptions, declared.OutputOptions),
        "List each user's K best items, from trained factors, a forecast or your own scores.\n\n"
        "The input options say how to read --exclude-pairs, --only-pairs, --new-users and --fallback or, with "
        "--forecast or --scores, the main input.",
        needs_out=True,
    ),
]
COMMANDS = {command.function: command for command in _TABLE}
