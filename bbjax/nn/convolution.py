"""The one convolution that every model uses: stride 1, same padding, channels last."""

import flax.linen as nn
import jax

from bbjax.errors import require
from bbjax.nn.cpu.convolution import cpu_convolution, plain_convolution
from bbjax.nn.products import operands, product


def convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """The fastest form of `plain_convolution` on the platform that runs it."""
    if kernel.shape[:2] == (1, 1):
        return product(x, kernel[0, 0])
    y: jax.Array = jax.lax.platform_dependent(
        *operands(x, kernel), cpu=cpu_convolution, default=plain_convolution
    )
    return y.astype(x.dtype)


class Conv(nn.Module):
    """A biased convolution of `[..., H, W, C]`, with a square kernel of odd `size`.

    It has the weights and the result of `nn.Conv`, but stays quick inside a rollout on a CPU.
    """

    features: int
    size: int
    kernel_init: nn.initializers.Initializer = nn.initializers.lecun_normal()
    bias_init: nn.initializers.Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        require(self.size % 2, f"a Conv's size must be odd, not {self.size}")
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape)
        bias = self.param("bias", self.bias_init, (self.features,))
        y = convolve(x.reshape(-1, *x.shape[-3:]), kernel) + bias.reshape(1, 1, 1, -1)
        return y.reshape(*x.shape[:-1], -1)
