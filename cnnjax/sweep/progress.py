"""What a sweep says before it trains, and its bars."""

import logging
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

from cnnjax.sweep.defaults import as_overrides
from cnnjax.sweep.trials import Trial, datasets, describe_faults, doubts
from cnnjax.tracking.records import Outcome, Result

log = logging.getLogger(__name__)
T = TypeVar("T")
BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
LONG_LIST = 200


def checking(trials: Sequence[T], doing: str = "Checking") -> Iterable[T]:
    """These trials, with a bar or, where there is no terminal, a line for every so many."""
    with tqdm(trials, doing, leave=False, disable=None, delay=1, bar_format=BAR) as bar:
        for number, trial in enumerate(bar):
            if bar.disable and len(trials) > LONG_LIST and number % LONG_LIST == 0:
                log.info("%s trials: %d of %d", doing, number, len(trials))
            yield trial


def training_bar() -> tqdm:
    """It counts epochs."""
    return tqdm(desc="Training", total=0, leave=False, disable=None, bar_format=BAR)


def announce(checked: list[Trial | Result]) -> None:
    """The data, the trials that are impossible, and what looks like a mistake."""
    trials = [own for own in checked if isinstance(own, Trial)]
    for line in dict.fromkeys(data.describe() for data in datasets(trials)):
        log.info("%s", line)
    planned = [own.result(Outcome.MISSING) if isinstance(own, Trial) else own for own in checked]
    if trials and (faults := describe_faults(planned)):
        log.warning("These trials are impossible, and are left out:\n%s", faults)
    for line in filter(None, dict.fromkeys(as_overrides(trial.request) for trial in trials)):
        log.info("Defaults for this data, to paste and change: %s", line)
    for doubt in doubts(trials):
        log.warning("%s", doubt)
