"""Forms of the same arithmetic that may be quicker on a GPU. The `train.*` keys choose them."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bbjax.nn.kernels.convolution import plain_convolution

# What XLA puts into CUDA graphs of its own accord, and then the convolutions.
IN_GRAPHS = "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,DYNAMIC_SLICE_FUSION,CONVOLUTION"


class Forms(NamedTuple):
    """docs/performance.md explains each."""

    unroll: bool = False
    pad_channels: int = 1
    fold_pixels: int = 1
    spectral: bool = False


_OF_A_CPU, _PLAIN = Forms(spectral=True), Forms()
_chosen = contextvars.ContextVar("forms", default=_PLAIN)


def forms_of(train: object) -> Forms:
    return Forms(*(getattr(train, name) for name in Forms._fields))


def forms() -> Forms:
    return _OF_A_CPU if jax.default_backend() == "cpu" else _chosen.get()


@contextlib.contextmanager
def using(chosen: Forms) -> Iterator[None]:
    """For what is traced inside."""
    token = _chosen.set(chosen)
    try:
        yield
    finally:
        _chosen.reset(token)


def gpu_convolution(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`plain_convolution`, with more channels or rounder numbers of them, as tensor cores like."""
    shape, (_, multiple, pixels, _) = (*x.shape[:3], kernel.shape[-1]), forms()
    if pixels > 1 and shape[2] % pixels == 0:
        x, kernel = x.reshape(*shape[:2], shape[2] // pixels, -1), _folded(kernel, pixels)
    inputs, outputs = (-count % multiple for count in kernel.shape[2:])
    y = plain_convolution(
        jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, inputs))),
        jnp.pad(kernel, ((0, 0), (0, 0), (0, inputs), (0, outputs))),
    )
    return y[..., : kernel.shape[-1]].reshape(shape)


def _folded(kernel: jax.Array, pixels: int) -> jax.Array:
    """The kernel for frames in which so many neighbours in a row count as one pixel."""
    height, width, inputs, outputs = kernel.shape
    reach = -(-(width // 2) // pixels)
    step, source, target = np.ogrid[-reach : reach + 1, :pixels, :pixels]
    taps = (step * pixels + source - target + width // 2)[..., None] == np.arange(width)
    wide = jnp.einsum("stux,yxio->ystiuo", taps.astype(kernel.dtype), kernel, precision="highest")
    return wide.reshape(height, -1, pixels * inputs, pixels * outputs)
