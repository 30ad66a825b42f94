"""Worker processes end with the command that started them, even if it is killed outright."""

import contextlib
import os
import threading
import time

import psutil


def die_with(command: int) -> None:
    def watch() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(command)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    if command != os.getpid():
        threading.Thread(target=watch, daemon=True).start()
