"""What `train` prints: its log as it goes, and its outcome."""

import contextlib
import logging
import shlex
import sys

from tqdm import tqdm

from cnnjax.cli.table import percent, remarks, trial_table
from cnnjax.sweep.runner import Sweep


class Console(logging.Handler):
    stdout_is_taken = False
    """By JSON, say."""

    def emit(self, record: logging.LogRecord) -> None:
        is_aside = record.levelno >= logging.WARNING or self.stdout_is_taken
        stream = sys.stderr if is_aside else sys.stdout
        with contextlib.suppress(OSError):  # a closed pipe or a full disk must cost no training
            tqdm.write(self.format(record), stream)
            stream.flush()


def log_to_console() -> None:
    """Apart from Hydra's handlers, which it replaces for every job while training goes on."""
    log = logging.getLogger("cnnjax")
    log.handlers, log.propagate = [Console()], False
    log.setLevel(logging.INFO)
    for chatty in "jax", "absl":
        logging.getLogger(chatty).setLevel(logging.WARNING)
    logging.raiseExceptions = False  # a full disk gets one message, not one for each log line


def print_outcome(sweep: Sweep) -> None:
    results = sweep.results()
    if not sweep.part_of and all(result.outcome.is_fault for result in results):
        return
    if sweep.part_of:
        for result in results:
            accuracy = f"{percent(result.val_accuracy)}% on validation"
            accuracy += f"; it {result.caveat}" if result.caveat else ""
            scored = result.val_accuracy is not None
            print(f"{result.name}: {accuracy if scored else result.reason}", flush=True)
        return
    print(f"\n{trial_table(results)}\n")
    for remark in remarks(results):
        print(remark)
    if reused := sum(result.reused for result in results):
        print(f"Reused {reused} of {len(results)} trials from earlier runs; fresh=true retrains.")
    if sweep.conclusion and sweep.conclusion.brief:
        print(sweep.conclusion.brief, end="\n\n" if sweep.tracked else "\n")
    print_next_commands(sweep)


def print_next_commands(sweep: Sweep) -> None:
    if sweep.tracked:
        named = sweep.config.tracking.uri
        where = " " + shlex.quote(f"tracking.uri={sweep.location}") if named else ""
        if sweep.conclusion and sweep.conclusion.best:
            print(f"Use it:    cnnjax predict best IMAGE{where}")
        print(f"Dashboard: cnnjax ui{where}\nReport:    cnnjax report{where}")
