"""What concerns a whole process: when it ends, and when it collects garbage."""

import contextlib
import gc
import os
import threading
import time
from collections.abc import Iterator


def die_with(command: int) -> None:
    """End this process and its children with `command`, even if that is killed outright."""
    import psutil

    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(command)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        for child in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        os._exit(1)

    if command != os.getpid():
        threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def quick_imports() -> Iterator[None]:
    """Importing JAX or MLflow makes no garbage, but would trigger hundreds of collections."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
