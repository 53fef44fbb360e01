"""Each command: one call of the Python interface, and what it prints."""

from argparse import Namespace as Flags
from pathlib import Path
from typing import Any

from bbjax import api
from bbjax.errors import require
from bbjax.files import local_path, to_short_json
from bbjax.report.cells import as_text


def run(flags: Flags) -> None:
    if flags.command not in ("score", "report"):
        api.keep_compiled_programs()
    globals()[f"_{flags.command}"](flags)


def _train(flags: Flags) -> None:
    cluster = (flags.coordinator, flags.processes, flags.process_id)
    given = [value is not None for value in cluster]
    require(all(given) or not any(given), "--coordinator, --processes and --process-id go together")
    if all(given):
        api.join_cluster(*cluster)
    run = api.train(flags.config, flags.workdir, overrides=flags.overrides, report=flags.report)
    if run.scored:
        print(run.scored)


def _eval(flags: Flags) -> None:
    require(flags.workdir or flags.model, "give --workdir or --model")
    workdir = local_path(flags.workdir or Path("runs", f"{Path(flags.model).stem}-eval"))
    has_run = (workdir / "config.json").is_file()
    require(flags.model or has_run, f"no run in {workdir}: it has no config.json")
    overrides = flags.overrides | (
        {"eval.videos": 0, "eval.window_stride": 1} if flags.full else {}
    )
    model = flags.model or workdir
    if flags.builtin_only:
        api.load(model, builtin_only=True)
    print(api.scored(model, flags.config, workdir, overrides=overrides, report=flags.report))


def _suite(flags: Flags) -> None:
    options = {
        name: getattr(flags, name) for name in ("tests", "overrides", "report", "builtin_only")
    }
    print(as_text(api.suite_table(api.suite(flags.model, flags.workdir, **options))))


def _predict(flags: Flags) -> None:
    files, reading = (
        (flags.model, flags.input, flags.output),
        (flags.layout, flags.key, flags.range),
    )
    resize = flags.resize and tuple(
        int(side) if side.isdecimal() else side for side in flags.resize
    )
    wanted = flags.horizon, flags.context, flags.seed
    api.predict_file(
        *files,
        *wanted,
        reading,
        flags.builtin_only,
        samples=flags.samples,
        resize=resize,
        every=flags.every,
        **_of_fields(flags),
    )


def _of_fields(flags: Flags) -> dict[str, Any]:
    return {name: getattr(flags, name) for name in ("thresholds", "missing", "units", "zr")}


def _score(flags: Flags) -> None:
    reading = flags.layout, flags.key, flags.range
    ranges = flags.input_range, flags.truth_range
    of_fields = _of_fields(flags) | {"neighbourhood": flags.neighbourhood}
    scores = api.score_files(flags.input, flags.truth, reading, flags.balls, ranges, **of_fields)
    print(to_short_json(scores))


def _generate(flags: Flags) -> None:
    dataset = api.generate(flags.config, flags.output, flags.overrides)
    for label, path in (("Exported", flags.output), ("Dataset", dataset)):
        if path:
            print(f"{label}: {path}")


def _report(flags: Flags) -> None:
    print(f"Report: {api.compare(flags.runs, flags.output)}")


def _study(flags: Flags) -> None:
    done = api.study(flags.config, flags.workdir, flags.overrides, flags.index, flags.dry_run)
    if done.schedule:
        print(as_text(done.schedule))
    if done.report:
        print(f"Report: {done.report}")
    failed = list(done.failures)
    require(not failed, f"{len(failed)} of {len(done.runs)} runs failed: {', '.join(failed)}")


def _inspect(flags: Flags) -> None:
    table, page = api.inspect(flags.workdir)
    if table:
        print(as_text(table))
    print(f"Report: {page}")


def _export(flags: Flags) -> None:
    api.export(flags.workdir, flags.output)
    print(f"Exported: {flags.output}")
