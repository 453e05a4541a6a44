"""Data parallelism: each device takes one shard of a batch.

Weights are replicated, except frozen ones that are too large: those are `Spread` over the devices,
and gathered a layer at a time.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.experimental.compilation_cache import compilation_cache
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
    if is_cpu() and jax.device_count() > 1:
        # A CPU program that is read back from JAX's cache no longer orders a loop's collectives
        # with those outside it (jaxlib 0.10). Devices then meet in different ones, and abort.
        jax.config.update("jax_enable_compilation_cache", False)
        compilation_cache.reset_cache()
    return Mesh(np.array(jax.devices()), (AXIS,))


def count() -> int:
    return mesh().size


def is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def is_distributed() -> bool:
    return jax.process_count() > 1


def is_leader() -> bool:
    return jax.process_index() == 0


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Spread:
    """Weights whose first axis is split over the devices. The wrapping shows that inside `jit`."""

    array: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape


def can_spread(array: Any) -> bool:
    return array.ndim >= 2 and not array.shape[0] % count()


def is_spread(tree: Any) -> bool:
    return any(jax.tree.leaves(_by_kind(tree, lambda _: True, lambda _: False)))


def whole(tree: Any) -> Any:
    """Plain arrays. Outside `on_each_shard`, the compiler moves what it needs of them."""
    is_manual = AXIS in jax.sharding.get_abstract_mesh().manual_axes

    def gathered(x: Spread) -> Any:
        return jax.lax.all_gather(x.array, AXIS, tiled=True) if is_manual else x.array

    return _by_kind(tree, gathered, lambda x: x)


def to_host(tree: Any) -> Any:
    """Every host must make this call."""

    def one(x: Any) -> np.ndarray:
        is_elsewhere = is_distributed() and not getattr(x, "is_fully_replicated", True)
        return multihost_utils.process_allgather(x, tiled=True) if is_elsewhere else np.asarray(x)

    return jax.tree.map(one, whole(tree))


def _by_kind(tree: Any, if_spread: Callable[[Any], Any], otherwise: Callable[[Any], Any]) -> Any:
    return jax.tree.map(
        lambda x: if_spread(x) if isinstance(x, Spread) else otherwise(x),
        tree,
        is_leaf=lambda x: isinstance(x, Spread),
    )


def replicate(tree: Any) -> Any:
    """What is `Spread` stays so."""
    return _by_kind(tree, lambda x: x, lambda x: _place(x, P()))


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


def on_each_shard(
    function: Callable[[Any, Any], Any], *, by_rows: bool = False
) -> Callable[[Any, Any], Any]:
    """Runs `function(replicated, shard)` on each device.

    It must reduce its result over `AXIS`, unless the results are to be joined `by_rows`.
    """

    def own(x: Any) -> Any:
        # jaxlib 0.11.2 crashes on an empty array that comes into a `shard_map` from outside.
        return x[0] if x.size else jnp.zeros(x.shape[1:], x.dtype)

    def on_device(replicated: Any, shards: Any) -> Any:
        return function(replicated, jax.tree.map(own, shards))

    def run(replicated: Any, shards: Any) -> Any:
        specs = _by_kind(replicated, lambda _: P(AXIS), lambda _: P()), P(AXIS)
        result = P(AXIS) if by_rows else P()
        mapped = jax.shard_map(
            on_device, mesh=mesh(), in_specs=specs, out_specs=result, check_vma=False
        )
        return mapped(replicated, shards)

    return run


def take_rows(tree: Any, rows: np.ndarray) -> Any:
    """Of each array, split over the devices again. A leaf at a time, so that little is compiled."""
    return jax.tree.map(lambda array: _take(array, rows), tree)


@jax.jit
def _take(array: Any, rows: Any) -> Any:
    return laid_out(array[rows], by_rows=True)


def laid_out(tree: Any, *, by_rows: bool) -> Any:
    """Inside `jit`: split over the devices by rows, or whole on each."""
    return jax.lax.with_sharding_constraint(
        tree, NamedSharding(mesh(), P(AXIS) if by_rows else P())
    )


def gather(tree: Any) -> Any:
    """Inside `on_each_shard`: every shard's value, stacked."""
    return jax.tree.map(
        lambda x: (
            jax.lax.all_gather(x, AXIS) if x.size else jnp.zeros((count(), *x.shape), x.dtype)
        ),
        tree,
    )


def any_host(flag: bool) -> bool:
    """Whether `flag` is set on some host. It also makes the hosts wait for one another."""
    if not is_distributed():
        return flag
    return bool(multihost_utils.process_allgather(np.array(flag)).any())
