"""The convolutions that every model uses: same padding, channels last."""

import flax.linen as nn
import jax

from bbjax.errors import require
from bbjax.nn.kernels.convolution import cpu_convolution, plain_convolution
from bbjax.nn.products import operands, product


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`plain_convolution`, as the default device does it most quickly."""
    if kernel.shape[:2] == (1, 1):
        return product(x, kernel[0, 0])
    convolution = cpu_convolution if on_cpu() else plain_convolution
    return convolution(*operands(x, kernel)).astype(x.dtype)


def on_cpu() -> bool:
    """Also inside `jax.default_device`, on a machine with a GPU."""
    chosen = jax.config.values["jax_default_device"] or jax.default_backend()
    return bool(getattr(chosen, "platform", chosen) == "cpu")


def _strided(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    edges, axes = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    left, right = operands(x, kernel)
    y = jax.lax.conv_general_dilated(left, right, (stride,) * 2, edges, dimension_numbers=axes)
    return y.astype(x.dtype)


class Conv(nn.Module):
    """A biased convolution of `[..., H, W, C]`, with a square kernel of odd `size`.

    It has the weights and the result of `nn.Conv`, but stays quick inside a rollout on a CPU.
    """

    features: int
    size: int
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()
    bias_init: nn.initializers.Initializer = nn.initializers.zeros
    stride: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        require(self.size % 2, f"a Conv's size must be odd, not {self.size}")
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape)
        bias = self.param("bias", self.bias_init, (self.features,))
        frames = x.reshape(-1, *x.shape[-3:])
        y = convolve(frames, kernel) if self.stride == 1 else _strided(frames, kernel, self.stride)
        return (y + bias.reshape(1, 1, 1, -1)).reshape(*x.shape[:-3], *y.shape[1:])
