"""python -m experiments.gpu [WORDS ...]

Check cnnjax on this machine's GPU, then time it beside PyTorch. A ratio is a side's time over
cnnjax's. Run it again to take the measurements that are missing.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from experiments.gpu.plan import Plan
from experiments.gpu.record import record


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="take only those with any of these in their names")
    parser.add_argument("--out", type=Path, help="by default gpu.jsonl, or rehearsal.jsonl")
    parser.add_argument("--minutes", type=float, default=9.5, help="for the whole command")
    parser.add_argument("--limit", type=float, default=120, help="seconds for one measurement")
    parser.add_argument("--list", action="store_true", help="only print the names, in order")
    parser.add_argument("--rehearse", action="store_true", help="tiny sizes, which a CPU can run")
    options = parser.parse_args()
    if not (options.rehearse or options.list or shutil.which("nvidia-smi")):
        parser.error("this machine has no NVIDIA GPU; --rehearse tries the command without one")
    with tempfile.TemporaryDirectory() as scratch:
        plan = list(Plan(Path(scratch), options.rehearse))
        if unknown := [w for w in options.words if not any(w in own.name for own in plan)]:
            parser.error(f"no measurement has '{unknown[0]}' in its name; --list names them")
        chosen = [own for own in plan if any(word in own.name for word in options.words or [""])]
        if options.list:
            print(*(own.name for own in chosen), sep="\n")
            return 0
        file = options.out or Path("rehearsal.jsonl" if options.rehearse else "gpu.jsonl")
        return 0 if record(chosen, file, 60 * options.minutes, options.limit) else 1


sys.exit(main())
