"""Import TensorFlow Datasets, and word its errors. All use of its private parts is here."""

import functools
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import requests

from cnnjax.errors import CnnjaxError

CONNECT_SECONDS, STALLED_SECONDS = 4, 60
INSTALL_TENSORFLOW = "pip install tensorflow 'numpy<2.6'  (cnnjax's `tensorflow` extra)"


@functools.cache
def import_tfds() -> Any:
    os.environ["NO_GCE_CHECK"] = "true"
    import tensorflow_datasets as tfds

    # It has no setting for these, and would wait for ever on a stalled connection.
    with suppress(ImportError, AttributeError):
        from tensorflow_datasets.core.download import downloader

        timeouts = CONNECT_SECONDS, STALLED_SECONDS
        downloader._open_url = functools.partial(downloader._open_url, timeout=timeouts)
        downloader.MAX_RETRIES = 2
    return tfds


@contextmanager
def fetching(name: str, advice: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):
            yield
    except CnnjaxError:
        raise
    except Exception as error:  # TFDS, requests and each builder have errors of their own
        missing = isinstance(error, ImportError) and "tensorflow" in str(error).lower()
        if missing and importlib.util.find_spec("tensorflow") is None:
            raise CnnjaxError(f"preparing {name} needs TensorFlow: {INSTALL_TENSORFLOW}") from None
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0][:300]
        raise CnnjaxError(f"could not fetch {name}: {reason}\n{advice}") from None


def check_reachable(url: str) -> None:
    """TFDS itself would retry for minutes."""
    if url.startswith("http"):
        try:
            requests.head(url, timeout=CONNECT_SECONDS)
        except requests.RequestException as error:
            raise OSError(f"cannot reach {url} ({type(error).__name__})") from None
