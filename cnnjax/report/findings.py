"""A sweep's findings in words and rows, for the terminal and the page alike."""

from dataclasses import dataclass

from tabulate import tabulate

from cnnjax.report.statistics import Effect, Scores, effects, extremes
from cnnjax.report.tables import DESIGN_HEADERS, Design, design_rows, designs
from cnnjax.tracking.records import Outcome, Result, short_keys

INTERVALS = (
    "Effects compare trials seed by seed, so their intervals can be narrower than the ranking's. "
    "About one in twenty will miss. They cover the noise of training, not the choice of "
    "validation images; add data.split_seed=0,1,2 to average over that."
)


@dataclass(frozen=True, repr=False)
class Findings:
    results: list[Result]
    designs: list[Design]
    scores: Scores
    effects: dict[str, list[Effect]]
    """By factor."""
    comparisons: dict[str, int]
    """How many effects each factor has, of which only some may be shown."""

    @classmethod
    def of(cls, results: list[Result]) -> "Findings":
        scores = Scores.of(results)
        factors = short_keys(list(scores.levels))
        found = {short: effects(scores, key) for key, short in factors.items()}
        shown = {factor: extremes(own) for factor, own in found.items()}
        counts = {factor: len(own) for factor, own in found.items()}
        return cls(results, designs(results), scores, shown, counts)

    @property
    def sentences(self) -> dict[str, list[str]]:
        return {
            factor: [effect.sentence(factor) for effect in found]
            or [f"No two finished trials differ in {factor} alone, so its effect is unknown."]
            for factor, found in self.effects.items()
        }

    @property
    def notes(self) -> list[str]:
        seeds = {design.val.count + design.lost_seeds for design in self.designs}
        margins = [effect.difference.margin for found in self.effects.values() for effect in found]
        notes = [INTERVALS] if any(margins) else []
        notes += [
            f"Of {count} comparisons for {factor}, only the highest and lowest are shown. Being "
            "chosen so, they overstate the differences."
            for factor, count in self.comparisons.items()
            if count > len(self.effects[factor])
        ]
        if epoch := self.scores.epoch:
            notes.append(
                f"Trials were dropped, so effects compare all of them after epoch {epoch}."
            )
        if len(self.scores.trials) < len(self.results):
            notes.append(
                "Some trials have no result; effects use only complete seeds and settings."
            )
        if seeds == {1}:
            notes.append("With one seed there are no intervals; add seed=0,1,2 to the sweep.")
        return notes

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return design_rows(self.designs)

    @property
    def unranked(self) -> list[Result]:
        return [result for result in self.results if result.outcome is not Outcome.FINISHED]

    def __repr__(self) -> str:
        align = ["right", "left", *["right"] * 5] if self.rows else None
        parts = [tabulate(self.rows, DESIGN_HEADERS, colalign=align, disable_numparse=True)]
        unranked = [
            f"  {r.name}: {r.outcome}" + f" ({r.reason})" * bool(r.reason) for r in self.unranked
        ]
        parts.append("\n".join(["Not ranked:", *unranked]) if unranked else "")
        parts += ["\n".join(lines) for lines in (*self.sentences.values(), self.notes)]
        return "\n\n".join(part for part in parts if part)
