"""Run the notebooks whose inputs changed, then publish the study whole."""

import json
import platform
import shutil
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lesion_audit.base.cache import (
    PACKAGE,
    digest,
    file_digest,
    package_digest,
    staged,
    tree_digest,
)
from lesion_audit.base.errors import AuditError, suggestion
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.loading import absent_data
from lesion_audit.data.study import Study, external_study
from lesion_audit.load import load_cohort
from lesion_audit.report.steps import Step
from lesion_audit.run import notebook_source
from lesion_audit.run.execution import execute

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


def run_study(study: Study, only: str | None = None, force: bool = False) -> Path:
    """Bring the study's report up to date, and return the page to open."""
    sources = notebook_source.sources(study)
    if only and only not in sources:
        raise AuditError(f"{study.name} has no notebook '{only}'. {suggestion(only, sources)}")
    if any(study.reports.glob("*")) and not (study.reports / "index.html").exists():
        raise AuditError(f"{study.reports} is not a report, and would be replaced. Move it away.")
    study.build.mkdir(parents=True, exist_ok=True)
    with _lock(study):
        cohort = load_cohort(study)
        common = _common_inputs(cohort)
        steps: list[Step] = []
        outdated: list[str] = []
        for name, source in sources.items():
            step = Step.of(study, name)
            earlier = [each for each in steps if each.name not in outdated]
            parameters = notebook_source.defaults(source) | study.spec.notebooks.get(name, {})
            results = [(each.name, each.record["results"]) for each in earlier]
            second = _second_cohort(study, source)
            stamp = digest(common, file_digest(source), parameters, results, second)
            fresh = (
                step.record.get("stamp") == stamp
                and step.record["results"] == step.results_digest()
            )
            wanted = only in (None, name)
            if (force and wanted) or (not fresh and (wanted or name == "summary")):
                provenance = _provenance(cohort, common, source, parameters)
                supports = cohort.supports | ({"external"} if second else set())
                _run(source, cohort, supports, earlier, {"stamp": stamp, "provenance": provenance})
            elif fresh:
                print(f"  {name}: up to date")
            else:
                outdated.append(name)
                print(f"  {name}: left out of date, as only {only} was asked for")
            if step.record:
                steps.append(step)
        _publish(cohort, steps, outdated)
    if any((step.private / "tables").is_dir() for step in steps if step.name not in outdated):
        tables = (study.build / "tables").relative_to(study.root)
        print(f"  the report hides small groups; the full tables, not for sharing, are in {tables}")
    return study.reports / Step.of(study, only or "summary").page


def _lock(study: Study) -> Any:
    lock = FileLock(study.build / ".lock")
    try:
        return lock.acquire(timeout=0)
    except Timeout:
        print("  waiting for another run of this study to finish", flush=True)
        return lock.acquire()


def _common_inputs(cohort: Cohort) -> dict[str, Any]:
    study = cohort.study
    modules = [path.partition(":")[0].replace(".", "/") for path in study.spec.models.values()]
    own_code = [
        Path(folder, f"{module}{ending}")
        for folder in (study.file.parent, study.root)
        for module in modules
        for ending in (".py", "/__init__.py")
    ]
    return {
        "helpers": digest(package_digest("**/*.py"), tree_digest(PACKAGE / "run/templates")),
        "versions": {"Python": platform.python_version()} | {n: version(n) for n in LIBRARIES},
        "inputs": cohort.inputs_digest,
        "files": [file_digest(f) for f in [*study.weights.values(), *own_code] if f.is_file()],
    }


def _second_cohort(study: Study, source: Path) -> str | None:
    """The hash of the external cohort, if this notebook uses one and its data are present."""
    if not study.spec.external or not notebook_source.needs(source, "external"):
        return None
    other = external_study(study)
    if advice := absent_data(other):
        print(f"  {source.stem}: the external test is skipped, {advice}")
        return None
    return load_cohort(other).inputs_digest


def _provenance(
    cohort: Cohort, common: dict[str, Any], source: Path, parameters: dict[str, Any]
) -> dict[str, str]:
    spec = cohort.study.spec
    settings: dict[str, Any] = {
        "seed": spec.seed,
        "folds": spec.folds,
        "resamples": cohort.resamples,
    }
    if "photos" in cohort.supports:
        settings |= {"backbones": spec.backbones, "views": [view.changes for view in spec.views]}
    shown = settings | {name: value for name, value in parameters.items() if name != "study"}
    return {
        "Data": " ".join([spec.credit, *cohort.caveats, f"Hash {cohort.digest[:12]}."]),
        "Parameters": "; ".join(
            f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in shown.items()
        ),
        "Versions": ", ".join(f"{name} {number}" for name, number in common["versions"].items()),
        "Code": f"Hash {digest(common['helpers'], file_digest(source))[:12]}.",
    }


def _run(
    source: Path,
    cohort: Cohort,
    supports: set[str],
    earlier: Sequence[Step],
    record: dict[str, Any],
) -> None:
    print(f"  {source.stem}: running", flush=True)
    started = time.monotonic()
    with staged(Step.of(cohort.study, source.stem).folder) as folder:
        step = Step(folder)
        execute(source, cohort, supports, step, earlier)
        if step.notes("withheld") and source.stem != "summary":
            full = Step(folder / "full")
            full.folder.mkdir()
            execute(source, cohort, supports, full, earlier, full=True)
            _copy(full.shared / "tables", step.private / "tables")
            for note in full.notes("release"):
                step.note("full release", note)
            shutil.rmtree(full.folder)
        names = [each.name for each in earlier]
        step.finish(record | {"title": notebook_source.title(source), "earlier": names})
    print(f"  {source.stem}: done in {time.monotonic() - started:.0f} s", flush=True)


def _publish(cohort: Cohort, steps: Sequence[Step], outdated: Sequence[str]) -> None:
    study = cohort.study
    marker = study.build / "published"
    copies = [study.reports, study.build / "predictions", study.build / "galleries"]
    copies.append(study.build / "tables")

    def state() -> str:
        made = [(step.record, file_digest(step.executed)) for step in steps]
        return digest(made, outdated, [tree_digest(folder) for folder in copies])

    if marker.exists() and marker.read_text() == state():
        return
    from lesion_audit.run.render import render  # slow to import

    if study.reports.exists() and not marker.exists():
        _copy(study.reports, kept := study.build / "replaced-report")
        print(f"  the report that was here came from elsewhere; it is kept in {kept}")
    with staged(study.reports) as reports, staged(copies[1]) as rows, staged(copies[2]) as photos:
        for step in steps:
            (reports / step.page).write_text(render(step, steps, outdated, study), "utf-8")
            if step.name not in outdated:  # a CSV cannot carry the banner that its page does
                _copy(step.shared, reports)
                _copy(step.private / "predictions", rows)
                _copy(step.private / "galleries", photos)
    current = [step for step in steps if step.name not in outdated]
    with staged(copies[3]) as tables:
        if any((step.private / "tables").is_dir() for step in current):
            for step in current:
                _copy(step.shared / "tables", tables)
                _copy(step.private / "tables", tables)
    marker.write_text(state())


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
