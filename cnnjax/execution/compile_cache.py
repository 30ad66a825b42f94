"""Keep compiled programs on disk, where that is possible."""

import contextlib
import os
import warnings
from pathlib import Path

import jax

from cnnjax.files import cache_folder


def use_compile_cache() -> None:
    """Unless the user has chosen a cache of their own."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    try:
        folder = cache_folder("compiled")
    except OSError:  # a read-only cache only means compiling again
        return
    with contextlib.suppress(OSError, ImportError):
        discard_damaged(folder)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    # Another thread may be halfway through an entry. JAX then compiles afresh.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def discard_damaged(folder: Path) -> None:
    """Look once at each new entry, since JAX never replaces one that a kill left half written."""
    from jax._src.compilation_cache import decompress_executable  # it has no public name

    mark = folder / "checked"
    since = mark.stat().st_mtime_ns if mark.exists() else 0
    mark.touch()
    with os.scandir(folder) as entries:
        new = [e for e in entries if e.name.endswith("-cache") and e.stat().st_ctime_ns >= since]
    for path in map(Path, new):
        try:
            decompress_executable(path.read_bytes())
        except Exception:  # each compressor has an error of its own
            path.unlink(missing_ok=True)
