"""A sweep's answer, the same for the terminal, JSON, Python, the page and MLflow."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cnnjax.statistics import words
from cnnjax.statistics.analysis import Analysis
from cnnjax.statistics.designs import Design
from cnnjax.statistics.effects import ALL_PAIRS_UP_TO, Effect, extremes
from cnnjax.statistics.notes import notes
from cnnjax.statistics.ranking import Table, escaped, ranking_table
from cnnjax.tracking.records import Outcome, Result, ranking_metric, short_keys

ANSWER = "answer.json"
"""On the run of a sweep that `compare` made."""
STAGE = "stage"
SEARCH, FINAL = "search", "final"
"""Among its settings, the stage of a trial of `compare` that is not a repeat."""


def is_planned(results: Sequence[Result]) -> bool:
    return any(STAGE in result.settings for result in results)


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
        planned = planned or is_planned(results)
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
    def metric(self) -> str:
        return ranking_metric(self.results)

    @property
    def metric_name(self) -> str:
        return self.metric.replace("_", " ")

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
        if not self.designs:
            return "No trial has a validation score."
        if not (best := self.recommended):
            return "No design can be recommended: none was stable in all its repeats."
        verb = "Recommended:" if self.designs[1:] else "Result of"
        headline = f"{verb} {best.name}, with {best.val}% {self.metric_name} on validation"
        share, balanced = self.analysis.majority_share, best.balanced_accuracy
        if self.analysis.is_imbalanced and self.metric == "accuracy":
            headline += f" (balanced {balanced:.1%}; the commonest class alone gives {share:.1%})"
        return f"{headline}."

    @property
    def verdicts(self) -> list[str]:
        """A line for each factor, and for each interaction that reverses one."""
        names, levels = self.factors, self.analysis.grid.levels
        lines = []
        for key, own in self.analysis.effects.items():
            few = len({level for e in own for level in e.in_order()}) <= ALL_PAIRS_UP_TO
            name = names[key] if key in levels else f"{names[key]}, averaged over the designs"
            lines.append(words.factor_verdict(name, extremes(own), few))
        return lines + [
            words.reversal_sentence(reversal, names[reversal.factor], names[reversal.condition])
            for reversal in self.analysis.reversals
        ]

    @property
    def advice(self) -> list[str]:
        """What to know about the recommendation, and about designs that cannot be recommended."""
        lines = [self._final_sentence]
        if choice := self.analysis.recommendation:
            lines += [self._chance_sentence, words.cost_sentence(choice.design)]
            if self.designs[1:]:
                lines.append(words.cheapest_sentence(choice))
            if (top := self.designs[0]) is not choice.design:
                lines.append(f"{top.name} scored higher, but within noise and with a beaten level.")
        elif (share := self.analysis.majority_share) is not None:
            lines.append(f"The commonest class alone gives {share:.1%} accuracy.")
        lines += [
            f"Unstable: {design.name} {words.failure(design)}."
            for design in self.designs
            if not design.is_stable
        ]
        return [line for line in (*lines, self.stop) if line]

    @property
    def _final_sentence(self) -> str:
        if self.final is None:
            return ""
        trained = "Trained on all images but the test's"
        if self.final.outcome is not Outcome.FINISHED:
            return f"{trained}, it gave no model: {self.final.reason or self.final.outcome}."
        scores = [
            f"{self.final.metrics[key]:.2%} {key.removeprefix('test_').replace('_', ' ')}"
            for key in dict.fromkeys(("test_accuracy", f"test_{self.final.metric}"))
            if key in self.final.metrics
        ]
        score = f"it scores {' and '.join(scores)} on test" if scores else "it has no test score"
        return f"{trained}, {score}."

    @property
    def _chance_sentence(self) -> str:
        best, samples = self.recommended, self.analysis.samples
        if not (best and best.val and samples):
            return ""
        balanced = self.metric == "balanced_accuracy"
        constant = 1 / len(samples[0].sizes) if balanced else self.analysis.majority_share or 0
        if best.val.mean - (best.val.margin or 0) > constant + 1e-9:
            return ""
        return f"That is not measurably better than always giving one answer ({constant:.1%})."

    @property
    def answer(self) -> str:
        return "\n".join([self.headline, *self.advice, *self.verdicts])

    @property
    def markdown(self) -> str:
        lines = [f"**{escaped(self.headline)}**", *map(escaped, self.advice)]
        verdicts = "\n".join(f"- {escaped(line)}" for line in self.verdicts)
        return "\n\n".join(filter(None, [*lines, verdicts, self.table.markdown]))

    @property
    def notes(self) -> list[str]:
        return notes(self.analysis, self.results, self.planned)

    @property
    def table(self) -> Table:
        return ranking_table(self.analysis, self.metric)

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
            "metric": self.metric,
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
