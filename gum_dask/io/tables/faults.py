"""The error for a table that cannot be read, and the advice that such errors share."""

from dataclasses import dataclass

from gum_dask.errors import InputError


@dataclass(frozen=True)
class Advice:
    """A part of a message that names an input option. Those options do not apply to side files."""

    for_input: str
    for_side_file: str


SKIP_ADVICE = Advice(", or give --skip-bad-lines to skip such lines.", ".")
MISSING_ID_ADVICE = Advice(", or give --skip-missing-ids to leave out such rows.", ".")
MARKER_ADVICE = Advice(", declare it with --missing-marker", "")
DECIMAL_ADVICE = Advice(
    "Name the decimal mark: --decimal ',' or --decimal '.'.", "Write the numbers without thousands marks, as 1234.50."
)
ENCODING_FLAG = Advice("--encoding", "--side-encoding")

# What is wrong with a row and how to mend it: one text, or the parts of one.
Fault = str | tuple[str | Advice, ...]


class ReadError(InputError):
    """Its message is `place` and then the `parts`. `for_side_file` is the same message with a side file's advice."""

    def __init__(self, *parts: str | Advice, place: str = "") -> None:
        super().__init__(place + "".join(part if isinstance(part, str) else part.for_input for part in parts))
        self.place = place
        self.for_side_file = place + "".join(part if isinstance(part, str) else part.for_side_file for part in parts)
