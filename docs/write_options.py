"""Write options.md from the options' declarations: `python docs/write_options.py`."""

from pathlib import Path

from gum_dask.api.commands import COMMANDS
from gum_dask.declaring import Option
from gum_dask.options import PARSING_OPTIONS, ReadOptions
from gum_dask.options.panels import in_panels
from gum_dask.spelling import flag

START = """# Options

`--n-groups 6` on the command line is `n_groups=6` in Python and `n_groups = 6` in a pipeline file. Every command also
takes `--json`, `--quiet`, and [`--threads`, `--scheduler` or `--cluster`](clusters.md). All but `explain` write to
`--out DIR`.

`python docs/write_options.py` makes this page from the options' declarations.
"""


def row(name: str, declared: Option, commands: list[str]) -> str:
    typed = " ".join(filter(None, [flag(name), declared.metavar]))
    choices = f" One of: {', '.join(f'`{each}`' for each in declared.choices)}." if declared.choices else ""
    text = f"{declared.help}{choices}{' May be repeated.' if declared.several else ''}"
    if set(commands) >= set(COMMANDS):
        commands = ["all" if "explain" in commands else "all but explain"]
    cells = [f"`{declared.short}`, " * bool(declared.short) + f"`{typed}`", text, declared.default_text or ""]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in [*cells, ", ".join(commands)]) + " |"


def reference() -> str:
    by_command = {name: command.declared for name, command in COMMANDS.items()}
    by_command["explain"] = {name: ReadOptions.declared[name] for name in PARSING_OPTIONS}
    lines = [START]
    for title, names in in_panels({name for declared in by_command.values() for name in declared}).items():
        lines += [f"## {title}\n", "| Option | Does | Default | Commands |", "|---|---|---|---|"]
        for name in names:
            alike: dict[str, list[str]] = {}
            for command in (command for command, declared in by_command.items() if name in declared):
                alike.setdefault(row(name, by_command[command][name], []), []).append(command)
            lines += [row(name, by_command[commands[0]][name], commands) for commands in alike.values()]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("options.md").write_text(reference())
