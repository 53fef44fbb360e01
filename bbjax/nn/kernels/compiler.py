"""Compiles a model's programs with the options that suit it on a CPU."""

import os
from collections.abc import Callable
from typing import Any

import jax


def pass_clips(model: Any) -> int:
    """How many clips to take at once; 0 if it is no matter."""
    return model.cpu_pass_clips if jax.default_backend() == "cpu" else 0


def jit_for(model: Any, function: Callable[..., Any], **arguments: Any) -> jax.stages.Wrapped:
    options: dict[str, Any] = arguments.pop("compiler_options", {})
    if pass_clips(model) and jax.__version_info__ < (0, 11):
        # This JAX's default library is up to twice as slow at the spectral form's products.
        options["xla_cpu_experimental_ynn_fusion_type"] = ""
    return jax.jit(function, compiler_options=options, **arguments)


def brisk() -> dict[str, Any]:
    """Options for a training step: no more optimising than pays."""
    given = "xla_backend_optimization_level" in os.environ.get("XLA_FLAGS", "")
    if given or jax.default_backend() != "cpu":
        return {}
    return {"xla_backend_optimization_level": 2, "xla_cpu_prefer_vector_width": 512}


def quick_to_compile() -> dict[str, Any]:
    """Options for a program that runs only once. They would slow a training step by a third."""
    if jax.default_backend() != "cpu":
        return {}
    older = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
    return {"xla_backend_optimization_level": 0} | older
