"""Compiles a model's programs with the options that suit it and the device."""

import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

# An implementation's name may go on with these, in this order: "tiled+float16+concurrent+graph".
FLOAT16 = "+float16"  # The factors of its products are float16.
CONCURRENT = "+concurrent"  # Its graph runs kernels side by side wherever they are independent.
GRAPH = "+graph"  # A complete step, or a complete prediction, is one CUDA graph.

GRAPH_OPTIONS = {
    # What XLA puts into graphs of its own accord, and then convolutions and loops.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,"
    "DYNAMIC_SLICE_FUSION,CONVOLUTION,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
    "xla_gpu_command_buffer_unroll_loops": True,
}
# Keeps a CPU's program on one core, for threads that each run their own.
ONE_CORE_OPTIONS = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def pass_clips(model: Any) -> int:
    """Returns how many clips a model should take at once on this device; 0 if any number."""
    return model.cpu_pass_clips if jax.default_backend() == "cpu" else 0


def jit_for(model: Any, function: Callable[..., Any], **arguments: Any) -> jax.stages.Wrapped:
    """Returns `jax.jit(function, **arguments)`, with the compiler options that a model needs."""
    options = dict(arguments.pop("compiler_options", {}))
    if CONCURRENT in model.implementation:
        options["xla_gpu_command_buffer_scheduling_mode"] = "CONCURRENT"
    if model.has_many_small_kernels:
        options |= _older_cpu_emitters()
    return jax.jit(function, compiler_options=options, **arguments)


def start_cudnn() -> None:
    """Starts cuDNN on each device, by a small convolution.

    XLA starts it at its first use, which fails if a CUDA graph is being recorded. Compiling is a
    use, so only a program that comes from the compile cache needs this.
    """
    for device in jax.local_devices():
        frames = jax.device_put(np.ones((1, 8, 8, 8), np.float32), device)
        kernel = jax.device_put(np.ones((8, 8, 3, 3), np.float32), device)
        jax.lax.conv(frames, kernel, (1, 1), "SAME").block_until_ready()


def step_options(model: Any) -> dict[str, Any]:
    """Returns the options for a training step. A CPU gets no more optimising than pays."""
    if model.implementation.endswith(GRAPH):
        return dict(GRAPH_OPTIONS)
    is_set_by_user = "xla_backend_optimization_level" in os.environ.get("XLA_FLAGS", "")
    if is_set_by_user or jax.default_backend() != "cpu":
        return {}
    return {"xla_backend_optimization_level": 2, "xla_cpu_prefer_vector_width": 512}


def quick_to_compile() -> dict[str, Any]:
    """Returns the options for a program that runs once. They would slow a step by a third."""
    if jax.default_backend() != "cpu":
        return {}
    return {"xla_backend_optimization_level": 0} | _older_cpu_emitters()


def _older_cpu_emitters() -> dict[str, Any]:
    """Returns the option for code generators that take half the time, where JAX still has them."""
    if jax.default_backend() != "cpu" or jax.__version_info__ >= (0, 11):
        return {}
    return {"xla_cpu_use_fusion_emitters": False}
