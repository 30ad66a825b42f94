"""The `cnnjax` command. Each subcommand imports what it needs only once it is chosen."""

import gc
import importlib
import logging
import os
import signal
import sys
import traceback
from types import FrameType
from typing import NoReturn

from cnnjax.errors import CnnjaxError, check_choice
from cnnjax.tracking.location import Location, redact

COMMANDS = {
    "train": ("train", "[-m] [overrides]", "train one network, or with -m a sweep; a Hydra app"),
    "compare": ("compare", "[--json] [overrides]", "which design is better, and how sure that is"),
    "summary": ("design", "[--json] [overrides]", "shapes, parameters, cost, receptive fields"),
    "gradcheck": ("design", "[overrides]", "hold the delta rules to jax.grad, layer by layer"),
    "report": ("results", "[SWEEP] [--out FILE]", "a sweep as a table and one HTML page"),
    "ui": ("results", "[--port PORT]", "open MLflow's dashboard on the latest sweep"),
    "predict": ("models", "RUN PATH...", "classify image files, as CSV"),
    "evaluate": ("models", "RUN [overrides]", "score a run on a data set, class by class"),
    "export": ("models", "RUN [--out PATH]", "write a model to serve with MLflow, or a checkpoint"),
}
UNTRACKED = {"-h", "--help", "--cfg", "tracking.enabled=false"}
QUICK_COMPILER = ("xla_cpu_disable_tiled_emitter", "xla_cpu_disable_loop_unrolling")
"""Each saves a seventh of the compiling, at the same speed. No single program can ask for them."""
EXAMPLE = "cnnjax train -m model.stride=1,2 model.window=3,5 model.pool=max,avg,l2"


def usage() -> str:
    lines = [f"  {f'{name} {form}':32}{what}" for name, (_, form, what) in COMMANDS.items()]
    notes = "RUN is a run's id or name, a checkpoint file, or `best`. Each command takes --help."
    return "\n".join(["usage: cnnjax COMMAND ...\n", *lines, "", notes, f"Try: {EXAMPLE}"])


def _exit_on(number: int) -> NoReturn:
    print("Stopped.", file=sys.stderr, flush=True)
    # An orderly exit would wait for any compilation or download still under way.
    os._exit(128 + number)


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Ctrl-C and SIGTERM alike. Raised inside an import, it could crash a compiled module."""
    if any("importlib._bootstrap" in f.f_code.co_filename for f, _ in traceback.walk_stack(frame)):
        _exit_on(number)
    raise KeyboardInterrupt(number)


class _Once(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (line := record.getMessage()) not in self.said:
            self.said.add(line)
            print(line, file=sys.stderr)


def _prepare_store() -> None:
    """Mend this folder's store if it has moved, and say which run each reference leads to."""
    from cnnjax.tracking.catalog import choices
    from cnnjax.tracking.database import follow_move

    follow_move(Location.of("mlflow.db"))
    choices.handlers, choices.propagate = [_Once()], False
    choices.setLevel(logging.INFO)


def _dispatch(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(usage())
        return 0 if arguments else 2
    if arguments[0] == "--version":
        print("cnnjax", importlib.import_module("importlib.metadata").version("cnnjax"))
        return 0
    name, *rest = arguments
    if name == "serve":
        raise CnnjaxError("`cnnjax export RUN` writes a model, and says how to serve it")
    check_choice("command", name, COMMANDS)
    if name in ("train", "compare") and not UNTRACKED & set(rest):
        importlib.import_module("cnnjax.tracking.connection").start_ahead()
    _prepare_store()
    module = importlib.import_module(f"cnnjax.cli.{COMMANDS[name][0]}")
    return getattr(module, name)(rest) or 0


def run(arguments: list[str]) -> int:
    """One command's exit status."""
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os._exit(141)  # as after SIGPIPE, which Windows lacks
    except (CnnjaxError, OSError) as error:
        print(f"error: {redact(str(error))}", file=sys.stderr)
        return 1
    return status


def main() -> None:
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as it is in a background job
        signal.signal(signal.SIGINT, _interrupt)
    os.environ.setdefault("XLA_FLAGS", f"--xla_backend_extra_options={','.join(QUICK_COMPILER)}")
    gc.set_threshold(100_000)  # importing JAX and MLflow would trigger hundreds of collections
    try:
        status = run(sys.argv[1:])
    except KeyboardInterrupt as interrupt:
        _exit_on(interrupt.args[0] if interrupt.args else signal.SIGINT)
    if status and "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        sys.stdout.flush()
        os._exit(status)  # an orderly exit would wait minutes for hosts that are waiting for us
    gc.freeze()  # collecting JAX's and MLflow's objects on the way out takes half a second
    sys.exit(status)
