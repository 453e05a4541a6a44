"""Mixed precision, in one place."""

import functools
import pathlib

import jax
import jax.numpy as jnp
from jax import Array

_FEW_ROWS = 128


@functools.cache
def has_amx() -> bool:
    """Whether this is a Xeon whose matrix unit multiplies bfloat16 faster than float32."""
    listing = pathlib.Path("/proc/cpuinfo")
    return listing.exists() and "amx_bf16" in listing.read_text()


def product(subscripts: str, a: Array, b: Array, dtype: str) -> Array:
    """An einsum of operands rounded to `dtype`, accumulated and returned in float32.

    float32 means float32 on accelerators too. Their default would round the operands, and a
    sampler and a scorer that round differently disagree on the importance ratios.
    """
    a, b = a.astype(jnp.float32), b.astype(jnp.float32)
    if dtype == "float32":
        return jnp.einsum(subscripts, a, b, precision="highest")
    return _rounded(subscripts, dtype, a, b)


def dense(x: Array, weight: Array, dtype: str) -> Array:
    """x [N, I] times the transpose of weight [O, I].

    On a CPU, XLA repacks a product's right operand every time, which for a few rows takes longer
    than the arithmetic. So the weights go on the left, and barriers stop XLA from swapping back.
    AMX is the exception: it is several times as fast with the weights on the right.
    """
    if len(x) > _FEW_ROWS or jax.default_backend() != "cpu" or (dtype == "bfloat16" and has_amx()):
        return product("ni,oi->no", x, weight, dtype)
    fixed = jax.lax.optimization_barrier
    return fixed(product("oi,in->on", weight, fixed(x.T), dtype)).T


def _forward(subscripts: str, dtype: str, a: Array, b: Array) -> tuple[Array, tuple[Array, Array]]:
    a, b = a.astype(dtype), b.astype(dtype)
    return jnp.einsum(subscripts, a, b, preferred_element_type=jnp.float32), (a, b)


def _backward(
    subscripts: str, dtype: str, saved: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    """Rounds the cotangent too. Autodiff would leave it, and these products, in float32."""
    left, right, result = subscripts.replace("->", ",").split(",")
    return (
        product(f"{result},{right}->{left}", cotangent, saved[1], dtype),
        product(f"{result},{left}->{right}", cotangent, saved[0], dtype),
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _rounded(subscripts: str, dtype: str, a: Array, b: Array) -> Array:
    return _forward(subscripts, dtype, a, b)[0]


_rounded.defvjp(_forward, _backward)
