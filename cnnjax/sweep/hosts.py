"""Several hosts train as one. The first keeps the records and tells the others what to resume."""

import dataclasses
import json

import jax
import numpy as np

from cnnjax.config import HostsConfig
from cnnjax.errors import CnnjaxError
from cnnjax.tracking.records import Outcome, Result

Claim = Result | bytes | None
"""What there already is of a trial: its result, a checkpoint, or nothing."""


def join(hosts: HostsConfig) -> None:
    if hosts.count == 1 or jax.distributed.is_initialized():
        return
    if hosts.coordinator is None or hosts.index >= hosts.count:
        raise CnnjaxError("several hosts need hosts.coordinator=HOST:PORT and an index below count")
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(
        hosts.coordinator,
        hosts.count,
        hosts.index,
        coordinator_bind_address=hosts.coordinator,
        cluster_detection_method="deactivate",  # detection asks cloud metadata servers
    )


def _from_first(content: bytes) -> bytes:
    from jax.experimental.multihost_utils import broadcast_one_to_all

    size = int(broadcast_one_to_all(np.uint32(len(content))))
    own = np.frombuffer(content if jax.process_index() == 0 else bytes(size), np.uint8)
    return np.asarray(broadcast_one_to_all(own), np.uint8).tobytes() if size else b""


def agree(claim: Claim, key: str) -> Claim:
    """The first host's claim, on every host."""
    if jax.process_count() == 1:
        return claim
    result = dataclasses.asdict(claim) if isinstance(claim, Result) else None
    first_key, result = json.loads(_from_first(json.dumps([key, result]).encode()))
    if first_key != key:
        raise CnnjaxError("this host's config, data or cnnjax differs from the first host's")
    if result:
        return Result(**result | {"outcome": Outcome(result["outcome"])})
    return _from_first(claim if isinstance(claim, bytes) else b"") or None
