"""Several hosts train as one. The first keeps the records and tells the others what to resume."""

import json

import jax
import numpy as np
from jax.experimental import multihost_utils

from cnnjax.config import HostsConfig
from cnnjax.errors import CnnjaxError
from cnnjax.tracking.records import VALIDATION, Outcome, Result

Claim = Result | bytes | None
"""What there already is of a trial: its result, a checkpoint, or nothing."""


def join(hosts: HostsConfig) -> None:
    if hosts == HostsConfig() or jax.distributed.is_initialized():
        return
    if hosts.coordinator is None or hosts.count == 1 or hosts.index >= hosts.count:
        raise CnnjaxError(
            "several hosts need hosts.coordinator=HOST:PORT, hosts.count and a hosts.index below it"
        )
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(
        hosts.coordinator,
        hosts.count,
        hosts.index,
        coordinator_bind_address=hosts.coordinator,
        cluster_detection_method="deactivate",  # detection asks cloud metadata servers
    )


def _from_first(content: bytes) -> bytes:
    size = int(multihost_utils.broadcast_one_to_all(np.uint32(len(content))))
    own = np.frombuffer(content if jax.process_index() == 0 else bytes(size), np.uint8)
    return (
        np.asarray(multihost_utils.broadcast_one_to_all(own), np.uint8).tobytes() if size else b""
    )


def agree(claim: Claim, key: str) -> Claim:
    """The first host's claim, on every host."""
    if jax.process_count() == 1:
        return claim
    keys = multihost_utils.process_allgather(np.frombuffer(key.encode(), np.uint8))
    if np.ptp(keys, axis=0).any():
        raise CnnjaxError("the hosts differ in their config, data or version of cnnjax")
    own = claim if isinstance(claim, Result) else None
    fields = json.loads(_from_first(json.dumps(own and vars(own) | {"read_file": None}).encode()))
    if not fields:
        return _from_first(claim if isinstance(claim, bytes) else b"") or None
    files = {VALIDATION: _from_first((own and own.read_file and own.read_file(VALIDATION)) or b"")}
    return Result(**fields | {"outcome": Outcome(fields["outcome"]), "read_file": files.get})
