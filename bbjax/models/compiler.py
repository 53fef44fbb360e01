"""Compiles a model's programs with the options that suit it."""

from collections.abc import Callable
from typing import Any

import jax

from bbjax.models.base import Model


def jit_for(model: Model, function: Callable[..., Any], **arguments: Any) -> jax.stages.Wrapped:
    options: dict[str, Any] = {}
    if jax.default_backend() == "cpu" and model.cpu_pass_clips and jax.__version_info__ < (0, 11):
        # This JAX's default library is up to twice as slow at the spectral form's products.
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return jax.jit(function, compiler_options=options, **arguments)
