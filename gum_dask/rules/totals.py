"""The rules that tie users together, so that only a stage that sees all of them can apply them."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Totals:
    min_group_size: int | None = None
    max_group_size: int | None = None
    control: float | None = None  # a share of the users

    @property
    def limits_groups(self) -> bool:
        return bool(self.min_group_size or self.max_group_size)
