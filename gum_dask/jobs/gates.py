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

    def _beyond(self, gates: list[str], figures: Json) -> list[str]:
        """A gate such as `least_recall` or `largest_top_ten_share` limits the figure that it names."""
        faults = []
        for gate in (gate for gate in gates if getattr(self, gate) is not None):
            (side, _, name), limit = gate.partition("_"), getattr(self, gate)
            if name not in figures:
                faults.append(f"it has no measured {name} for {gate} to check")
            elif figures[name] < limit if side == "least" else figures[name] > limit:
                faults.append(
                    f"{name} is {figures[name]:.6g}, {'below' if side == 'least' else 'above'} {gate} = {limit:g}"
                )
        return faults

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
    least_full_list_share: Share | None = None
    least_coverage: Share | None = None
    largest_top_ten_share: Share | None = None
    least_overlap: Share | None = None

    def faults(self, figures: Json, last: Json | None) -> list[str]:
        names = ["least_precision", "least_full_list_share", "least_coverage", "largest_top_ten_share"]
        names += ["least_overlap"] if "overlap" in figures else []  # a first night has none
        return super().faults(figures, last) + self._beyond(names, figures)


class BacktestGates(Gates):
    least_recall: Share | None = None
    least_gain: Annotated[float, Field(ge=-1, allow_inf_nan=False)] | None = None

    def faults(self, figures: Json, last: Json | None) -> list[str]:
        return super().faults(figures, last) + self._beyond(["least_recall", "least_gain"], figures)


GATES: dict[str, type[Gates]] = {
    "summary": SummaryGates,
    "recommendations": RecommendationGates,
    "backtest": BacktestGates,
}
