"""Help in panels, and the right word for a mistyped command or option."""

import os
import re
from typing import Any, ClassVar

from typer.core import TyperCommand, TyperGroup

from gum_dask.errors import usual_keywords
from gum_dask.options.panels import MAIN, in_panels
from gum_dask.spelling import flag

_FORECAST = "summarize --forecast 28d for shared lists, or recommend --forecast 28d for personal ones"
_OTHER_COMMANDS = {
    **dict.fromkeys(("forecast", "predict", "mail", "mailing", "campaign", "plan"), _FORECAST),
    **dict.fromkeys(("summarise", "summary", "cluster", "segment", "group", "turf"), "summarize"),
    **dict.fromkeys(("train", "fit", "factorise", "als"), "factorize"),
    **dict.fromkeys(("top", "topk", "top-k"), "recommend"),
    **dict.fromkeys(("load", "import", "read"), "ingest"),
    **dict.fromkeys(("score", "measure"), "evaluate"),
    **dict.fromkeys(("similar", "neighbours", "neighbors", "also-bought"), "related"),
    "test": "backtest",
    "why": "explain",
    "pipeline": "run",
    "report": "--out with summarize, recommend, backtest or evaluate, which then write report.html",
    "help": "--help",
}


class Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in _OTHER_COMMANDS:
            ctx.fail(f"No such command {args[0]!r}. Use {_OTHER_COMMANDS[args[0]]}.")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Each has its whole first sentence, which Click would cut short."""
        with formatter.section("Commands"):
            formatter.write_dl([(name, (each.help or "").partition("\n\n")[0]) for name, each in self.commands.items()])


class InPanels(TyperCommand):
    example: ClassVar[str]
    main_options: ClassVar[list[str]]

    @property
    def _arguments(self) -> list[Any]:
        return [each for each in self.params if each.param_type_name == "argument"]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*map(_spelt, self._arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Example"):
            for line in self.example.splitlines():
                formatter.write(f"  {line}\n")
        options = {
            str(each.name): each.get_help_record(ctx) for each in self.get_params(ctx) if each not in self._arguments
        }
        sections: dict[str, list[Any]] = {
            MAIN: [],
            "Arguments": [(_spelt(each), each.help) for each in self._arguments],
        }
        for title, names in in_panels(options, self.main_options).items():
            sections[title] = [options[name] for name in names]
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        """Name the flag for a word such as k=3 or --k."""
        takes_value = {word: not getattr(each, "is_flag", False) for each in self.params for word in each.opts}
        names = [word[2:].replace("-", "_") for word in takes_value if word.startswith("--")]
        for before, word in zip(["", *args], args, strict=False):
            if word == "--":
                break
            typed = re.fullmatch(r"--?([\w-]+)(?:=.*)?|([\w-]+)=[^/]*", word)
            if not typed or takes_value.get(before) or word.partition("=")[0] in takes_value:
                continue
            name = (typed[1] or typed[2]).replace("-", "_")
            meant = [name] if typed[2] and name in names else usual_keywords(name, names)
            if meant and not os.path.exists(word):  # noqa: PTH110 - Path would raise on a long word
                ctx.fail(f"{word} is not an option. Did you mean {flag(meant[0])}?")
        return super().parse_args(ctx, args)


def _spelt(argument: Any) -> str:
    name = (argument.metavar or argument.name.upper()) + ("..." if argument.nargs == -1 else "")
    return name if argument.required else f"[{name}]"


def with_help(example: str, main_options: str = "") -> type[InPanels]:
    return type("Subcommand", (InPanels,), {"example": example, "main_options": main_options.split()})
