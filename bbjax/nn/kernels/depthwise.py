"""A convolution of each channel by itself. XLA's own takes a CPU some 30 times as long."""

import functools

import jax
import jax.numpy as jnp


def plain_depthwise(x: jax.Array, kernel: jax.Array, dilation: int) -> jax.Array:
    """Convolves `[N, H, W, C]` with an odd-sized `[k, k, 1, C]` kernel."""
    reach = dilation * (len(kernel) // 2)
    return jax.lax.conv_general_dilated(
        *(x, kernel, (1, 1), [(reach, reach)] * 2),
        rhs_dilation=(dilation, dilation),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1],
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
@functools.partial(jax.jit, static_argnums=2)  # Its many terms are traced once for all blocks.
def cpu_depthwise(x: jax.Array, kernel: jax.Array, dilation: int) -> jax.Array:
    """`plain_depthwise`, as a sum of shifted copies."""
    padded, (height, width) = _padded(x, len(kernel), dilation), x.shape[1:3]
    terms = (
        padded[:, dilation * row :, dilation * column :][:, :height, :width] * weights[None, None]
        for row, line in enumerate(kernel)
        for column, weights in enumerate(line)
    )
    # Fused into what reads it, the sum would be computed again for each reader.
    return jax.lax.optimization_barrier(functools.reduce(jnp.add, terms))  # type: ignore[no-any-return]


def _padded(x: jax.Array, size: int, dilation: int) -> jax.Array:
    reach = dilation * (size // 2)
    edges = ((0, 0), (reach, reach), (reach, reach), (0, 0))
    return jax.lax.optimization_barrier(jnp.pad(x, edges))  # type: ignore[no-any-return]


def _forward(
    x: jax.Array, kernel: jax.Array, dilation: int
) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return cpu_depthwise(x, kernel, dilation), (x, kernel)


def _backward(
    dilation: int, saved: tuple[jax.Array, jax.Array], dy: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    padded, ones = _padded(x, len(kernel), dilation), jnp.ones(x.size // x.shape[-1], x.dtype)

    def of_tap(corner: jax.Array) -> jax.Array:
        shifted = jax.lax.dynamic_slice(padded, (0, *corner, 0), x.shape)
        return ones @ (shifted * dy).reshape(len(ones), -1)  # Far quicker than a sum.

    corners = dilation * jnp.indices(kernel.shape[:2]).reshape(2, -1).T
    dkernel = jax.lax.map(of_tap, corners).reshape(kernel.shape)
    return cpu_depthwise(dy, jnp.flip(kernel, (0, 1)), dilation), dkernel


cpu_depthwise.defvjp(_forward, _backward)
