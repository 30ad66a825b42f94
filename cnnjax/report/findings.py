"""A sweep's findings in words and rows, for the terminal and the page alike."""

from dataclasses import dataclass

from tabulate import tabulate

from cnnjax.report.statistics import Scores, effects
from cnnjax.report.tables import DESIGN_HEADERS, Design, design_rows, designs
from cnnjax.tracking.records import Outcome, Result, short_keys


@dataclass(frozen=True)
class Findings:
    results: list[Result]
    designs: list[Design]
    scores: Scores
    sentences: dict[str, list[str]]
    """By factor."""
    notes: list[str]

    @classmethod
    def of(cls, results: list[Result]) -> "Findings":
        scores, found = Scores.of(results), designs(results)
        sentences = {
            short: [effect.sentence(short) for effect in effects(scores, key)]
            or [f"No two finished trials differ in {short} alone, so its effect is unknown."]
            for key, short in short_keys(list(scores.levels)).items()
        }
        notes = []
        if scores.epoch:
            notes.append(
                f"Trials were dropped, so effects compare all of them after epoch {scores.epoch}."
            )
        if len(scores.trials) < len(results):
            notes.append(
                "Some trials have no result; each effect uses only complete seeds and settings."
            )
        if found and all(design.val.count + design.lost_seeds == 1 for design in found):
            notes.append("With one seed there are no intervals; add seed=0,1,2 to the sweep.")
        return cls(results, found, scores, sentences, notes)

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return design_rows(self.designs)

    @property
    def unranked(self) -> list[Result]:
        return [result for result in self.results if result.outcome is not Outcome.FINISHED]

    def __str__(self) -> str:
        align = ["right", "left", *["right"] * 5] if self.rows else None
        parts = [tabulate(self.rows, DESIGN_HEADERS, colalign=align, disable_numparse=True)]
        unranked = [
            f"  {r.name}: {r.outcome}" + f" ({r.reason})" * bool(r.reason) for r in self.unranked
        ]
        parts.append("\n".join(["Not ranked:", *unranked]) if unranked else "")
        parts += ["\n".join(lines) for lines in (*self.sentences.values(), self.notes)]
        return "\n\n".join(part for part in parts if part)
