"""Orbax checkpoints: the two latest, in case one is damaged, and the best."""

import contextlib
import json
import logging
import math
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import jax
import orbax.checkpoint as ocp

from bbjax.errors import UserError, require
from bbjax.models.base import Variables

log = logging.getLogger(__name__)

State = TypeVar("State")  # A dataclass of arrays, with a `step` and `variables`.
_UNREADABLE = (json.JSONDecodeError, UnicodeDecodeError, FileNotFoundError)
_LOST = ("DATA_LOSS", "NOT_FOUND", "OUT_OF_RANGE", "FAILED_PRECONDITION")  # TensorStore's words.


def _error(metrics: Any) -> float:
    return float(metrics["validation_error"])


def _manager(folder: Path) -> ocp.CheckpointManager:
    policies = ocp.checkpoint_managers
    best = policies.BestN(
        get_metric_fn=_error, reverse=True, n=1, keep_checkpoints_without_metrics=False
    )
    options = ocp.CheckpointManagerOptions(
        preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
        best_fn=_error,
        best_mode="min",
        cleanup_tmp_directories=True,
        enable_async_checkpointing=False,  # `saver` has a thread for all of a save.
    )
    return ocp.CheckpointManager(folder.absolute(), options=options)


def _steps(folder: Path) -> list[int]:
    """The finished checkpoints, newest first: Orbax gives a folder its number last of all."""
    return sorted((int(p.name) for p in folder.glob("*") if p.name.isdecimal()), reverse=True)


class _OneAtATime(ocp.type_handlers.ArrayHandler):
    """If one of several reads fails, each that is still under way prints a traceback."""

    async def deserialize(self, infos: Any, args: Any = None) -> list[jax.Array]:
        read = super().deserialize
        return [(await read([info], [arg]))[0] for info, arg in zip(infos, args, strict=True)]


def _restore(folder: Path, step: int, target: dict[str, Any]) -> dict[str, Any]:
    """Reads the fields named in `target` onto this machine's device, whatever wrote them."""
    sharding = jax.device_put(0, jax.local_devices()[0]).sharding
    arguments = jax.tree.map(lambda _: ocp.ArrayRestoreArgs(sharding=sharding), target)
    partial = "optimizer" not in target  # A resume must not take a part of another optimiser.
    request = ocp.args.PyTreeRestore(target, restore_args=arguments, partial_restore=partial)
    registry = ocp.type_handlers.create_type_handler_registry((jax.Array, _OneAtATime()))
    reader = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(type_handler_registry=registry))
    path = folder.absolute() / str(step) / "default"
    restored: dict[str, Any] = jax.tree.map(_like, target, reader.restore(path, request))
    return restored


def _like(expected: Any, found: Any) -> jax.Array:
    if jax.dtypes.issubdtype(expected.dtype, jax.dtypes.prng_key):  # Stored as plain numbers.
        found = jax.random.wrap_key_data(found)
    if not isinstance(found, jax.Array) or expected.shape != found.shape:
        raise UserError("the checkpoint does not fit the model: has the model's code changed?")
    return found


def _stored_error(folder: Path, step: int) -> float:
    """A checkpoint's validation error; infinite if it was saved without one."""
    path = folder.absolute() / str(step) / "metrics"
    if not path.exists():
        return math.inf
    return _error(ocp.Checkpointer(ocp.JsonCheckpointHandler("metrics")).restore(path))


@contextlib.contextmanager
def _noting_damage(folder: Path, step: int, damaged: list[int]) -> Iterator[None]:
    """Only a file that is missing, cut or garbled is damage. Anything else stops the run."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds.
        log.debug("Checkpoint %d: %r", step, error)
        cause: Any = error
        while cause.__cause__:
            cause = cause.__cause__
        require(
            "structures do not match" not in str(cause),
            "the checkpoint is of another optimiser or model: resume with those that it began with",
        )
        if not (isinstance(cause, _UNREADABLE) or str(cause).startswith(_LOST)):
            raise UserError(
                f"cannot restore {folder / str(step)} ({cause!r:.200}); it may well be whole, and "
                "nothing was moved"
            ) from error
        damaged.append(step)


def _errors(folder: Path, damaged: list[int]) -> dict[int, float]:
    """Each checkpoint's validation error, newest first."""
    errors = dict.fromkeys(_steps(folder), math.inf)
    for step in errors:
        with _noting_damage(folder, step, damaged):
            errors[step] = _stored_error(folder, step)
    return errors


def restore_latest(folder: Path, target: State) -> State | None:
    """The newest state that can be read. Damaged checkpoints are set aside, never deleted."""
    damaged: list[int] = []
    for step in _errors(folder, damaged):
        state = None
        if step not in damaged:
            with _noting_damage(folder, step, damaged):
                state = type(target)(**_restore(folder, step, vars(target)))
        if state is None:
            continue
        for bad in damaged if jax.process_index() == 0 else []:
            aside = Path(tempfile.mkdtemp(prefix=f"damaged-{bad}-", dir=folder.parent))
            (folder / str(bad)).rename(aside / str(bad))
            log.warning("Checkpoint %d is damaged; moved it to %s.", bad, aside)
        return state
    require(not damaged, f"every checkpoint in {folder} is damaged; choose another --workdir")
    return None


def restore_best(folder: Path, target: Variables) -> tuple[Variables, int]:
    """The readable weights with the lowest validation error, and their step."""
    unranked: list[int] = []
    errors = _errors(folder, unranked)
    for step in unranked:
        log.warning("Checkpoint %d has lost its validation error, so it is tried last.", step)
    for step in sorted(errors, key=errors.__getitem__):
        with _noting_damage(folder, step, []):
            return _restore(folder, step, {"variables": target})["variables"], step
        log.warning("Checkpoint %d is damaged; trying another.", step)
    raise UserError(f"{folder.parent} has no readable checkpoint yet")


class Saver:
    """Writes one checkpoint at a time, while training goes on. A failure is raised by `wait`."""

    def __init__(self, manager: ocp.CheckpointManager, pool: ThreadPoolExecutor) -> None:
        self._manager, self._pool = manager, pool
        self._writing: list[Future[None]] = []

    def __call__(self, state: Any, validation_error: float | None) -> None:
        """A state that is saved without a validation error is never the best."""
        self.wait()
        if jax.process_count() > 1:  # Orbax's barriers would cross the steps' own.
            self._write(state, validation_error)
        else:  # The next step uses the state up.
            self._writing.append(self._pool.submit(self._write, _copy(state), validation_error))

    def wait(self) -> None:
        while self._writing:
            self._writing.pop().result()

    def _write(self, state: Any, validation_error: float | None) -> None:
        step = int(state.step)
        metrics = None if validation_error is None else {"validation_error": validation_error}
        try:
            self._manager.save(step, args=ocp.args.PyTreeSave(vars(state)), metrics=metrics)
        except Exception as error:  # TensorStore and Orbax report a full disk in many ways.
            raise UserError(
                f"cannot save checkpoint {step} ({str(error)[:200]}); older ones are intact, "
                "so free some disk space and rerun"
            ) from error


def _copy(state: Any) -> Any:
    return jax.device_put(state, may_alias=False)


@contextlib.contextmanager
def saver(folder: Path) -> Iterator[Saver]:
    with _manager(folder) as manager, ThreadPoolExecutor(1) as pool:
        save = Saver(manager, pool)
        try:
            yield save
        finally:
            save.wait()
