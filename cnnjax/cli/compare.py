"""`compare`: a Hydra multirun that plans its own repeats and ends with the answer."""

import json
from typing import TYPE_CHECKING

from cnnjax.cli.train import multirun
from cnnjax.errors import CnnjaxError

if TYPE_CHECKING:
    from cnnjax.sweep.runner import Sweep

HELP = """usage: cnnjax compare [--json] [overrides]

Says what each swept key does, recommends a design, and trains it as `best`.

  model.pool=max,avg   any overrides of `cnnjax train -m`, which `train --help` lists
  compare.trials=N     the most trainings to spend on repeats (3 for each design)
  compare.margin=X     repeat until every interval is within X points
  optimizer.lr=...     one rate for all, or the candidates (each design gets its own)
  data.folds=K         how many folds (3), unless the data has a validation split
  --json               print the answer as JSON"""


def compare(arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        print(HELP)
        return
    as_json = "--json" in arguments

    def run(sweep: "Sweep") -> None:
        from cnnjax.cli.console import Console, print_next_commands
        from cnnjax.comparison.scheduler import Compare
        from cnnjax.sweep.trials import describe_faults
        from cnnjax.tracking.records import Outcome

        Console.stdout_is_taken = as_json
        findings = Compare(sweep).run()
        if as_json:
            print(json.dumps(findings.as_dict(), indent=2))
        else:
            print_next_commands(sweep)
            print(f"\n{findings}")
        # A repeat that diverged is a finding, and no fault of the command.
        trials = [result for result in findings.results if result.outcome is not Outcome.DIVERGED]
        if faults := describe_faults([*trials, *filter(None, [findings.final])]):
            raise CnnjaxError(f"not every trial could be trained:\n{faults}")
        if findings.recommended is None:
            raise CnnjaxError("no design is stable, so none was trained for use")

    multirun("compare", [word for word in arguments if word != "--json"], run)
