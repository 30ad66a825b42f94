"""Worker processes end with the command that started them, even if it is killed outright."""

import os
import threading
import time


def die_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
