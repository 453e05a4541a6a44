"""Data parallelism: weights are replicated, and each device takes one shard of a batch."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from bpg_jax.runtime.options import RunOptions

AXIS = "data"


def connect(options: RunOptions) -> None:
    """Joins the other hosts of a job, if asked to. It must come before any other use of JAX."""
    if jax.distributed.is_initialized():
        return
    if options.coordinator:
        jax.distributed.initialize(
            options.coordinator,
            options.num_processes,
            options.process_id,
            coordinator_bind_address=options.coordinator,
            cluster_detection_method="deactivate",
        )
    elif options.distributed:
        jax.distributed.initialize()


@functools.cache
def mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), (AXIS,))


def count() -> int:
    return mesh().size


def is_distributed() -> bool:
    return jax.process_count() > 1


def is_leader() -> bool:
    return jax.process_index() == 0


def replicate(tree: Any) -> Any:
    return _place(tree, P())


def shard(tree: Any) -> Any:
    """Splits the leading axis over the devices. Every host passes the same arrays."""
    return _place(tree, P(AXIS))


def _place(tree: Any, spec: P) -> Any:
    sharding = NamedSharding(mesh(), spec)
    if not is_distributed():
        return jax.device_put(tree, sharding)

    def place(x: Any) -> jax.Array:
        if getattr(x, "sharding", None) == sharding:
            return x
        return jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__)

    return jax.tree.map(place, tree)


def on_each_shard(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Runs `function(replicated, shard)` on each device. It must reduce its result over `AXIS`."""

    def on_device(replicated: Any, shards: Any) -> Any:
        return function(replicated, jax.tree.map(lambda x: x[0], shards))

    return jax.shard_map(
        on_device, mesh=mesh(), in_specs=(P(), P(AXIS)), out_specs=P(), check_vma=False
    )


def gather(tree: Any) -> Any:
    """Inside `on_each_shard`: every shard's value, stacked."""
    return jax.tree.map(
        lambda x: jax.lax.all_gather(x, AXIS) if x.size else np.zeros((count(), *x.shape), x.dtype),
        tree,
    )


def any_host(flag: bool) -> bool:
    """Whether `flag` is set on some host. It also makes the hosts wait for one another."""
    if not is_distributed():
        return flag
    return bool(multihost_utils.process_allgather(np.array(flag)).any())
