"""Trained models: from a run's folder, an exported file, or the package."""

import dataclasses
import json
import logging
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from bbjax.config.keys import Settings
from bbjax.errors import UserError, require
from bbjax.files import local_path, read_json, replacing, to_json
from bbjax.models import count_parameters, init_variables
from bbjax.models.base import Variables
from bbjax.nn.machine import hardware
from bbjax.runs.folder import Run
from bbjax.runs.predictor import Predictor
from bbjax.runs.run_config import RunConfig, model_for

log = logging.getLogger(__name__)

BUNDLED_DIR = Path(__file__).parents[1] / "weights"


@dataclasses.dataclass(frozen=True)
class Trained:
    """Weights, the config that made them, and the record of their training.

    Attributes:
        start: A run's copy of the model that it was fine-tuned from, if it has one.
    """

    config: RunConfig
    variables: Variables
    record: dict[str, Any]
    start: Path | None = None

    @property
    def parameters(self) -> int:
        return count_parameters(self.variables)

    def predictor(self) -> Predictor:
        settings = self.config.settings
        model = model_for(settings, self.config.frame_shape, self.config.scale)
        chosen = self.record.get("implementation")
        if chosen in model.implementations and self.record["hardware"] == hardware():
            model = model.clone(implementation=chosen)
        any_size = model.convolutional and settings.train.crop > 0
        return Predictor(
            model, self.variables, settings.precision, self, self.config.scale, any_size
        )

    def under(self, settings: Settings) -> "Trained":
        """The same weights with other `model.*` values, such as a motion gain, and precision."""
        own = self.config.settings
        changed = dataclasses.replace(own, model=settings.model, precision=settings.precision)
        config = dataclasses.replace(self.config, settings=changed)
        fits = settings.model == own.model or _fits(self.variables, config)
        require(fits, "those model.* values need other weights")
        return dataclasses.replace(self, config=config)

    def export(self, path: Path) -> None:
        """Writes one `.npz` of plain arrays and JSON, which `load` takes."""
        require(path.suffix == ".npz", f"cannot write {path}: an exported model is a .npz")
        arrays = traverse_util.flatten_dict(jax.device_get(self.variables), sep="/")
        with replacing(path, "record", "an exported model") as temporary:
            np.savez(temporary, config=self.config.to_json(), record=to_json(self.record), **arrays)


def load(source: str | Path, builtin_only: bool = False) -> Predictor:
    """Loads a run folder's best checkpoint, an exported `.npz`, or a bundled model by name."""
    return open_trained(source, builtin_only).predictor()


def open_trained(source: str | Path, builtin_only: bool = False) -> Trained:
    path = local_path(source)
    bundled = {file.stem: file for file in sorted(BUNDLED_DIR.glob("*.npz"))}
    # Users had run folders named for the paper's models before the package had their weights.
    if isinstance(source, str) and source in bundled and (source == "steady" or not path.exists()):
        return _from_file(bundled[source], builtin_only)
    require(
        path.exists(),
        f"no model {str(source)!r}: give a run folder, an exported .npz or {', '.join(bundled)}",
    )
    return _from_run(Run(path), builtin_only) if path.is_dir() else _from_file(path, builtin_only)


def _expected(config: RunConfig) -> Variables:
    model = model_for(config.settings, config.frame_shape, config.scale)
    clip = config.settings.train.context, config.settings.train.horizon
    shapes: Variables = jax.eval_shape(lambda: init_variables(model, jax.random.key(0), *clip))
    return shapes


def _fits(variables: Variables, config: RunConfig) -> bool:
    return bool(jax.tree.map(np.shape, variables) == jax.tree.map(np.shape, _expected(config)))


def _from_run(run: Run, builtin_only: bool) -> Trained:
    from bbjax.runs.checkpoints import restore_best  # Orbax is slow to import.

    config = run.read_config()
    if builtin_only:
        config.require_built_in()
    variables, step = restore_best(run.checkpoints, _expected(config))
    last = (run.rows() or [{}])[-1]
    record = {
        "best_step": step,
        "steps": last.get("step", step),
        **{key: last.get(key) for key in ("wall_seconds", "hardware", "devices")},
    }
    if run.implementations.exists():
        record["implementation"] = [*read_json(run.implementations).values()][-1]["implementation"]
    return Trained(config, variables, record, run.start if run.start.exists() else None)


def _from_file(path: Path, builtin_only: bool) -> Trained:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        values, record = (json.loads(str(arrays.pop(name))) for name in ("config", "record"))
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is not a model exported by bbjax ({error!r})") from error
    config, variables = RunConfig.from_dict(values, path), traverse_util.unflatten_dict(arrays, "/")
    if builtin_only:
        config.require_built_in()
    fits = path.parent == BUNDLED_DIR or _fits(variables, config)  # It takes a trace of the loss.
    require(fits, f"the weights in {path} do not fit its config")
    return Trained(config, variables, record)


def borrow_weights(variables: Variables, source: str) -> Variables:
    """Replaces fresh variables by a trained model's, wherever name and shape agree."""
    ours = traverse_util.flatten_dict(variables, sep="/")
    theirs = traverse_util.flatten_dict(open_trained(source).variables, sep="/")
    shared = {k: v for k, v in theirs.items() if k in ours and ours[k].shape == v.shape}
    share = sum(v.size for v in shared.values()) / sum(v.size for v in ours.values())
    require(share > 0.5, f"train.init_from: only {share:.0%} of this model is in {source}")
    fresh = ", ".join(sorted(set(ours) - set(shared)))
    log.info("Starting from %s%s.", source, f", but for {fresh}" if fresh else "")
    if unused := ", ".join(sorted(set(theirs) - set(ours))):
        log.warning("This model has no place for %s.", unused)
    borrowed: Variables = traverse_util.unflatten_dict(ours | jax.device_put(shared), sep="/")
    return borrowed
