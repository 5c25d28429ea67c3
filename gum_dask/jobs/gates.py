"""Checks on a step's result that can stop it from being published."""

from typing import Annotated

from pydantic import Field, PositiveInt

from gum_dask.errors import GateError
from gum_dask.jobs.settings import Section
from gum_dask.records import Json

Share = Annotated[float, Field(ge=0, le=1)]


class Gates(Section):
    least_users: PositiveInt | None = None

    def faults(self, figures: Json, last: Json | None) -> list[str]:
        """What is wrong with a result's `figures`, given those of the step's last result."""
        if self.least_users is not None and figures["n_users"] < self.least_users:
            return [f"it has {figures['n_users']:,} users, below least_users = {self.least_users}"]
        return []

    def enforce(self, figures: Json, last: Json | None) -> None:
        if faults := self.faults(figures, last):
            raise GateError(f"A gate stopped the result: {'; '.join(faults)}. It was not published.")


class SummaryGates(Gates):
    largest_utility_fall: Share | None = None

    def faults(self, figures: Json, last: Json | None) -> list[str]:
        faults = super().faults(figures, last)
        if self.largest_utility_fall is None or last is None or "utility" not in last:
            return faults
        before, now = last["utility"], figures["utility"]
        if before - now > self.largest_utility_fall * abs(before):
            faults.append(
                f"utility fell from {before:,.10g} to {now:,.10g}, "
                f"by more than largest_utility_fall = {self.largest_utility_fall:g} of it"
            )
        return faults


class RecommendationGates(Gates):
    least_precision: Share | None = None

    def faults(self, figures: Json, last: Json | None) -> list[str]:
        faults = super().faults(figures, last)
        if self.least_precision is not None and "precision" not in figures:
            faults.append("a forecast has no measured precision for least_precision to check")
        elif self.least_precision is not None and figures["precision"] < self.least_precision:
            faults.append(f"precision is {figures['precision']:.6g}, below least_precision = {self.least_precision:g}")
        return faults


GATES: dict[str, type[Gates]] = {"summary": SummaryGates, "recommendations": RecommendationGates}
