"""A sweep's answer, the same for the terminal, JSON, Python, the page and MLflow."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cnnjax.statistics import answer, words
from cnnjax.statistics.analysis import Analysis
from cnnjax.statistics.designs import Design
from cnnjax.statistics.effects import Effect, extremes
from cnnjax.statistics.notes import notes
from cnnjax.statistics.ranking import ranking_table
from cnnjax.statistics.table import Table, escaped
from cnnjax.tracking.records import (
    OWN_NOTE,
    SHORT_ID,
    Conclusion,
    Outcome,
    Result,
    ranked,
    short_keys,
)

ANSWER = "answer.json"
STAGE = "stage"
SEARCH, FINAL = "search", "final"
"""Among its settings, the stage of a trial of `compare` that is not a repeat."""


def without_test_scores(results: Sequence[Result]) -> list[Result]:
    """But for the last training's."""
    return [
        result
        if result.settings.get(STAGE) == FINAL
        else dataclasses.replace(
            result,
            metrics={k: result.metrics[k] for k in result.metrics if not k.startswith("test")},
        )
        for result in results
    ]


@dataclass(frozen=True, repr=False)
class Findings:
    results: list[Result]
    """The trials that are compared."""
    analysis: Analysis
    planned: bool = False
    """Whether `compare` made the sweep."""
    final: Result | None = None
    """The recommended design, trained on all images but the test's."""
    stop: str = ""
    """Why `compare` added no more repeats."""

    @classmethod
    def of(cls, results: Sequence[Result], planned: bool = False, stop: str = "") -> "Findings":
        shown = without_test_scores(results) if planned else results
        trials = [result for result in shown if STAGE not in result.settings]
        final = next((r for r in results if r.settings.get(STAGE) == FINAL), None)
        return cls(trials, Analysis.of(trials, planned), planned, final, stop)

    @property
    def designs(self) -> list[Design]:
        return self.analysis.designs

    @property
    def recommended(self) -> Design | None:
        return self.analysis.recommendation.design if self.analysis.recommendation else None

    @property
    def best_run(self) -> Result | None:
        """Of the recommended design or, where there is none, of all."""
        return self.recommended.best_run if self.recommended else self._highest

    @property
    def _highest(self) -> Result | None:
        return next(iter(ranked(self.results)), None)

    @property
    def winner(self) -> Result | None:
        """What `best` means."""
        return self.final if self.planned else self.best_run

    @property
    def conclusion(self) -> Conclusion:
        """What the sweep's run is left with."""
        best = self.winner
        brief = [self.headline, *self._in_brief]
        return Conclusion(best.settings if best else None, self.markdown, "\n".join(brief))

    @property
    def _in_brief(self) -> list[str]:
        return [*answer.cautions(self.analysis), *self._about_best_run()]

    def _about_best_run(self) -> Iterator[str]:
        best, top = self.best_run, self._highest
        if self.planned or not (best and top and self.designs and self.results[1:]):
            return
        run = f"{best.name} ({best.run_id[:SHORT_ID]})" if best.run_id else best.name
        yield f"Its best run is {run}." if self.recommended else f"The highest run is {run}."
        if top is not best:
            yield f"{top.name} ranks first by one epoch, which may be luck."

    @property
    def cheapest(self) -> Design | None:
        """The cheapest design that is not measurably worse than the recommended one."""
        return self.analysis.recommendation.cheapest if self.analysis.recommendation else None

    @functools.cached_property
    def factors(self) -> dict[str, str]:
        """Each swept key's short name."""
        return short_keys(list(self.analysis.effects))

    @functools.cached_property
    def effects(self) -> dict[str, list[Effect]]:
        """By factor."""
        return {self.factors[key]: extremes(own) for key, own in self.analysis.effects.items()}

    @property
    def metric_name(self) -> str:
        return self.analysis.metric.replace("_", " ")

    @property
    def sentences(self) -> dict[str, list[str]]:
        repeat = "repeat" if any("data.split_seed" in r.settings for r in self.results) else "seed"
        return {
            factor: [words.effect_sentence(factor, effect, repeat) for effect in found]
            or [f"No two stable designs differ in {factor} alone, so its effect is unknown."]
            for factor, found in self.effects.items()
        }

    @property
    def headline(self) -> str:
        return answer.headline(self.analysis)

    @property
    def advice(self) -> list[str]:
        """What to know about the recommendation, and about designs that cannot be recommended."""
        advice = answer.advice(self.analysis, self.final)
        return [*self._in_brief, *advice, *filter(None, [self.stop])]

    @property
    def verdicts(self) -> list[str]:
        return list(answer.verdicts(self.analysis))

    @property
    def answer(self) -> str:
        return "\n".join([self.headline, *self.advice, *self.verdicts])

    @property
    def markdown(self) -> str:
        lines = [f"**{escaped(self.headline)}**", *map(escaped, self.advice)]
        verdicts = "\n".join(f"- {escaped(line)}" for line in self.verdicts)
        return "\n\n".join(filter(None, [OWN_NOTE, *lines, verdicts, self.table.markdown]))

    @property
    def notes(self) -> list[str]:
        return notes(self.analysis, self.results, self.planned)

    @property
    def table(self) -> Table:
        return ranking_table(self.analysis)

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return self.table.rows

    @property
    def unranked(self) -> list[Result]:
        return [result for result in self.results if result.outcome is not Outcome.FINISHED]

    def as_dict(self) -> dict[str, Any]:
        """For JSON. Scores and differences are fractions."""
        final = self.final and {
            "run_id": self.final.run_id,
            "outcome": self.final.outcome,
            "test_accuracy": self.final.test_accuracy,
        }
        return {
            "answer": self.answer,
            "metric": self.analysis.metric,
            "recommended": _plain(self.recommended),
            "cheapest": _plain(self.cheapest),
            "best": final,
            "effects": _plain(self.effects),
            "reversals": _plain(self.analysis.reversals),
            "designs": _plain(self.designs),
            "images": self.analysis.images,
            "majority_share": self.analysis.majority_share,
            "stop": self.stop,
            "notes": self.notes,
        }

    def __repr__(self) -> str:
        parts = [str(self.table)]
        unranked = [
            f"  {r.name}: {r.outcome}" + f" ({r.reason})" * bool(r.reason) for r in self.unranked
        ]
        parts.append("\n".join(["Not ranked:", *unranked]) if unranked else "")
        parts.append("\n".join(line for lines in self.sentences.values() for line in lines))
        return "\n\n".join(part for part in (*parts, "\n".join(self.notes), self.answer) if part)


def _plain(value: Any) -> Any:
    """Dataclasses as mappings of the fields that they show."""
    if dataclasses.is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value) if f.repr}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list) else value
