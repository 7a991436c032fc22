"""Run the notebooks whose inputs changed, then publish the study whole."""

import json
import os
import platform
import shutil
import time
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lesion_audit.base.cache import digest, file_digest, package_digest, rebuilding, staged
from lesion_audit.base.errors import AuditError, suggestion
from lesion_audit.base.hardware import DEVICE_VARIABLE, FP32_VARIABLE
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.loading import absent_data
from lesion_audit.data.study import Study, external_study
from lesion_audit.load import load_cohort
from lesion_audit.models.trained import answers_file, with_trained
from lesion_audit.report.steps import Step
from lesion_audit.run import checking, notebook_source, own_code
from lesion_audit.run.execution import execute, prepare
from lesion_audit.run.ledger import Ledger
from lesion_audit.run.publishing import inputs, publish

LIBRARIES = [
    "lesion-audit",
    "numpy",
    "scipy",
    "pandas",
    "scikit-learn",
    "torch",
    "timm",
    "pillow",
    "matplotlib",
    "seaborn",
]
# No notebook's result depends on these, so editing them reruns nothing.
NOT_STAMPED = [
    "base/progress.py",
    "data/fetch.py",
    "run/checking.py",
    "run/cli.py",
    "run/column_guesses.py",
    "run/commands.py",
    "run/draft.py",
    "run/kernels.py",
    "run/ledger.py",
    "run/publishing.py",
    "run/render.py",
]


def run_study(study: Study, only: str | None = None, force: bool = False) -> Path:
    """Bring the study's report up to date, and return the page to open."""
    sources = notebook_source.sources(study)
    if only and only not in sources:
        raise AuditError(f"{study.name} has no notebook '{only}'. {suggestion(only, sources)}")
    for file in inputs(study):
        if file.is_relative_to((study.build / "steps").resolve()):
            raise AuditError(f"This study reads {file}, which it would replace. Copy it elsewhere.")
    study.build.mkdir(parents=True, exist_ok=True)
    with _lock(study):
        if _first_build(study):  # so there is something to run
            prepare(study)
        cohort = rebuilding(lambda: with_trained(load_cohort(study), afresh=True))
        if study.spec.predictions or study.spec.trained:  # how they are read decides the report
            checking.describe(cohort)
        checking.check_cohort(cohort)
        if force and not only:
            for name in study.spec.trained:
                answers_file(cohort, name).unlink(missing_ok=True)
        ledger = Ledger(study.root, study.name)
        ledger.refuse_another_report(cohort)
        ledger.save()  # it may have been read off the steps, which are about to change
        publish(study, *_renew(cohort, sources, only, force, ledger), ledger)
    return study.reports / Step.of(study, only or "summary").page


def _renew(
    cohort: Cohort, sources: dict[str, Path], only: str | None, force: bool, ledger: Ledger
) -> tuple[list[Step], list[str]]:
    """Run what is needed. Returns the steps that have a page, and the names left out of date."""
    study, common = cohort.study, _common_inputs(cohort)
    steps: list[Step] = []
    outdated: list[str] = []
    for name, source in sources.items():
        step = Step.of(study, name)
        earlier = [each for each in steps if each.name not in outdated]
        parameters = notebook_source.defaults(source) | study.spec.notebooks.get(name, {})
        results = [(each.name, each.record["results"]) for each in earlier]
        second = _second_cohort(study, source)
        code = file_digest(source), own_code.reachable(study, source)
        stamp = digest(common, code, parameters, results, second)
        intact, imported = step.intact, step.record.get("imported", {})
        fresh = (
            intact
            and step.record["stamp"] == stamp
            and own_code.hashes(imported, study.root) == imported
        )
        wanted = only in (None, name)
        if (force and wanted) or (not fresh and (wanted or name == "summary")):
            provenance = _provenance(cohort, common, code, parameters)
            supports = cohort.supports | ({"external"} if second else set())
            record = {"stamp": stamp, "provenance": provenance}
            rebuilding(partial(_run, source, cohort, supports, earlier, record, ledger))
        elif fresh:
            print(f"  {name}: up to date")
        else:
            outdated.append(name)
            print(f"  {name}: left out of date, as only {only} was asked for")
        if intact or name not in outdated:
            steps.append(step)
        if steps == [step] and "photos" in cohort.supports and not only and _first_build(study):
            _preview(study, step, list(sources)[1:])
    return steps, outdated


def _first_build(study: Study) -> bool:
    return not Step.of(study, "summary").record


def _preview(study: Study, step: Step, awaited: list[str]) -> None:
    """Something to read while the photos of a new study take their time."""
    from lesion_audit.run.render import render  # slow to import

    page = study.build / "preview" / step.page
    page.parent.mkdir(exist_ok=True)
    if step.shared.is_dir():
        shutil.copytree(step.shared, page.parent, dirs_exist_ok=True)
    page.write_text(render(step, [step], awaited, study), "utf-8")
    print(f"  while the rest runs, preview {page.relative_to(study.root)}", flush=True)


def _lock(study: Study) -> Any:
    lock = FileLock(study.build / ".lock")
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        print("  waiting for another run of this study to finish", flush=True)
        return lock.acquire()


def _common_inputs(cohort: Cohort) -> dict[str, Any]:
    return {
        "helpers": package_digest("**/*.py", without=NOT_STAMPED),
        "versions": {"Python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
        "device": [os.environ.get(name) for name in (DEVICE_VARIABLE, FP32_VARIABLE)],
        "inputs": cohort.inputs_digest,
        "weights": [file_digest(file) for file in cohort.study.weights.values() if file.is_file()],
    }


def _second_cohort(study: Study, source: Path) -> str | None:
    """The hash of the external cohort, if this notebook uses one and its data are present."""
    if not study.spec.external or not notebook_source.needs(source, "external"):
        return None
    other = external_study(study)
    if advice := absent_data(other):
        print(f"  {source.stem}: the external test is skipped, {advice}")
        return None
    return rebuilding(lambda: load_cohort(other)).inputs_digest


def _provenance(
    cohort: Cohort, common: dict[str, Any], code: object, parameters: dict[str, Any]
) -> dict[str, str]:
    spec = cohort.study.spec
    settings: dict[str, Any] = {
        "seed": spec.seed,
        "folds": spec.folds,
        "resamples": cohort.resamples,
    }
    if {"photos", "reference"} <= cohort.supports:
        settings |= {"backbones": spec.backbones, "photo_side": spec.photo_side}
        settings["views"] = [view.changes for view in spec.views]
    shown = settings | {name: value for name, value in parameters.items() if name != "study"}
    return {
        "Data": " ".join([spec.credit, *cohort.caveats, f"Hash {cohort.digest[:12]}."]),
        "Parameters": "; ".join(
            f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in shown.items()
        ),
        "Versions": ", ".join(f"{name} {number}" for name, number in common["versions"].items()),
        "Code": f"Hash {digest(common['helpers'], code)[:12]}."
        + "".join(f" Model {n}: hash {p['version'][:12]}." for n, p in cohort.probes.items()),
    }


def _run(
    source: Path,
    cohort: Cohort,
    supports: set[str],
    earlier: Sequence[Step],
    record: dict[str, Any],
    ledger: Ledger,
) -> None:
    print(f"  {source.stem}: running", flush=True)
    started, last = time.monotonic(), Step.of(cohort.study, source.stem)
    with staged(last.folder) as folder:
        step = Step(folder)
        used = execute(source, cohort, supports, step, earlier)
        if step.notes("withheld") and source.stem != "summary":
            full = Step(folder / "full")
            full.folder.mkdir()
            execute(source, cohort, supports, full, earlier, full=True)
            _keep_in_private(full, step)
        if used["hardware"]:
            record["provenance"]["Device and precision"] = "; ".join(used["hardware"])
        about = {
            "title": notebook_source.title(source),
            "earlier": [each.name for each in earlier],
            "imported": own_code.hashes(used["imported"], cohort.study.root),
        }
        step.finish(record | about)
        if files := last.files_to_keep():
            ledger.keep(files, "replaced-step")
    print(f"  {source.stem}: done in {time.monotonic() - started:.0f} s", flush=True)


def _keep_in_private(full: Step, step: Step) -> None:
    """Of a run that withheld nothing, the tables and verdicts stay."""
    if (tables := full.shared / "tables").is_dir():
        shutil.copytree(tables, step.private / "tables")
    for note in full.notes("release"):
        step.note("full release", note)
    shutil.rmtree(full.folder)
