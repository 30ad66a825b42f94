"""What a sweep's intervals cover, and what they leave out."""

from collections.abc import Iterator, Sequence

from cnnjax.statistics.analysis import Analysis
from cnnjax.statistics.effects import EXTREMES
from cnnjax.statistics.rates import RATE
from cnnjax.text import counted
from cnnjax.tracking.records import Outcome, Result, short_keys


def notes(analysis: Analysis, trials: Sequence[Result], planned: bool) -> list[str]:
    return [*_intervals(analysis, planned), *_scores(analysis, trials, planned)]


def _intervals(analysis: Analysis, planned: bool) -> Iterator[str]:
    repeats = max((design.repeats for design in analysis.designs), default=0)
    comparisons = sum(map(len, analysis.effects.values()))
    if repeats == 1:
        yield "With one seed there are no intervals; `cnnjax compare` plans the repeats."
    elif analysis.samples:
        images = counted(analysis.images, "validation image")
        claims = f" “Beats” allows for making {comparisons} comparisons." * (comparisons > 1)
        yield f"Intervals are 95%, over the seeds and the choice of {images}.{claims}"
        if len(analysis.samples) == 1:
            advice = "" if planned else "; `cnnjax compare` uses folds"
            yield f"They leave out the choice of training images, which never varied{advice}."
    elif repeats:
        yield (
            "Some runs kept no result for each image, as in 0.3.0. So the intervals cover only the "
            "seeds and leave out the choice of images, and each run counts at its best epoch. "
            "Train the sweep again for intervals that cover both."
        )
    for key, factor in short_keys(list(analysis.effects)).items():
        if (count := len(analysis.effects[key])) > 2 * EXTREMES:
            yield (
                f"Of {count} comparisons for {factor}, only the highest and lowest are shown. "
                "Being chosen so, they overstate the differences."
            )


def _scores(analysis: Analysis, trials: Sequence[Result], planned: bool) -> Iterator[str]:
    if analysis.samples and analysis.designs:
        last = analysis.grid.last_epochs
        epochs = f"the mean of its last {last} epochs" if last > 1 else "that of its last epoch"
        decline = "" if planned else ", unless it had clearly passed its peak"
        yield f"A run's score is {epochs}{decline}."
    if RATE in analysis.effects and RATE not in analysis.grid.levels:
        yield "Each design is compared at its best rate, as other repeats and images chose it."
    if analysis.epoch:
        yield f"Trials were dropped, so effects compare all of them after epoch {analysis.epoch}."
    unscored = {trial.outcome for trial in trials} - {Outcome.FINISHED, Outcome.DROPPED}
    if unscored or not all(design.is_stable for design in analysis.designs):
        yield "Effects leave out unstable designs, and use only complete seeds and settings."
