"""Tell a run that is being trained from one that a killed command left behind."""

from pathlib import Path

from filelock import FileLock, Timeout


def is_abandoned(work: Path, key: str) -> bool:
    """Whether the trial was claimed in this project, and no command holds it now."""
    marks = list(work.glob(f"*/{key}/claimed"))
    try:
        for mark in marks:
            with FileLock(mark.with_name("lock"), blocking=False):
                pass
    except Timeout:
        return False
    return bool(marks)
