"""What each `lesion-audit` subcommand does."""

import argparse
import json
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from helpers.errors import AuditError, refuse
from helpers.study import Study, available, external_study, load_study, shipped

# Each command imports what it needs, so that --help and `check` answer at once.


def reports(options: argparse.Namespace) -> int:
    """Render the named studies, or every study whose data are present."""
    from helpers.runner import run_study

    if options.data and not options.data.is_dir():
        raise AuditError(f"There is no data folder {options.data}.")
    names = options.studies or available("params", "*.yaml", Path.cwd())
    studies = [load_study(name, Path.cwd(), options.data, options.scheduler) for name in names]
    listed = [_validated(study) for study in studies]  # every study is validated before any is run
    if len({study.name for study in studies}) < len(studies):
        raise AuditError("Two of these studies have one name, and would share a report folder.")
    pages, done = [], []
    for study, notebooks in zip(studies, listed, strict=True):
        if not options.studies and (reason := _reason_to_skip(study)):
            print(f"{study.name}: skipped, {reason}")
        elif options.studies or options.only in (None, *notebooks):
            print(f"{study.name}:", flush=True)
            pages.append(run_study(study, options.only, options.force))
            done.append(study)
    if not pages:
        raise AuditError(f"No study with data has a notebook '{options.only}'.")
    return _conclude(done, pages, options.strict)


def _validated(study: Study) -> dict[str, Path]:
    """The study's notebooks, once all that can be checked without data or torch is in order."""
    from helpers.notebook import needs, sources

    listed = sources(study)
    used = [study]
    if study.spec.external and any(needs(source, "external") for source in listed.values()):
        used.append(external_study(study))
    files = [file for each in used if each.has_data for file in each.weights.values()]
    refuse([f"There is no weights file {file}." for file in files if not file.is_file()])
    return listed


def _conclude(studies: list[Study], pages: list[Path], strict: bool) -> int:
    from helpers.steps import Step

    verdicts = {study.name: Step.of(study, "summary").notes("release") for study in studies}
    for name, notes in verdicts.items():
        for note in notes:
            print(f"{name}: by the release rule, {note['model']}: {note['verdict']}")
        if strict and not notes:
            print(f"{name}: no up-to-date page applies the release rule")
    for page in pages:
        print(f"Open {page.relative_to(Path.cwd().resolve())}")
    passed = all(
        notes and all(n["verdict"] == "passes" for n in notes) for notes in verdicts.values()
    )
    return 3 if strict and not passed else 0


def _reason_to_skip(study: Study) -> str | None:
    from helpers.loading import absent_data

    if study.spec.only_when_named:
        return f"it is slow and runs only when named: make reports STUDY={study.name}"
    return absent_data(study)


def check(options: argparse.Namespace) -> None:
    """Read a study's cohort and print its counts."""
    from helpers.loading import load_cohort

    study = load_study(options.study, Path.cwd(), options.data)
    problems = []
    for step in (_validated, load_cohort):
        try:
            cohort: Any = step(study)
        except AuditError as error:
            problems.append(str(error))
    refuse(problems)
    rows = cohort.rows
    print(f"{study.spec.title}: {len(rows):,} rows, {rows['patient_id'].nunique():,} {cohort.unit}")
    for name, count in rows["label"].value_counts(sort=False).items():
        print(f"  {name}: {count:,}, {'cancer' if name in cohort.malignant else 'not cancer'}")
    for reason, count in cohort.excluded["reason"].value_counts().items():
        print(f"  excluded, {reason}: {count:,}")
    print(f"{cohort.fields.shape[1]} fields, {cohort.complete.sum():,} rows with none blank")
    for name, groups in cohort.subgroups.items():
        counts = groups.value_counts(sort=False).items()
        print(f"{name}: {'; '.join(f'{group} {count:,}' for group, count in counts)}")
    for caveat in cohort.caveats:
        print(caveat)
    print(f"Hash {cohort.digest[:12]}")


def fetch(options: argparse.Namespace) -> None:
    """Download a study's data, with checksums."""
    from helpers.fetch import fetch

    fetch(load_study(options.study, Path.cwd(), options.data))


def init(options: argparse.Namespace) -> None:
    """Copy the notebooks and study files into a folder, to edit there."""
    for kind in ("notebooks", "params"):
        (options.folder / kind).mkdir(parents=True, exist_ok=True)
        present = {path.stem for path in (options.folder / kind).iterdir()}
        for source in sorted(path for path in shipped(kind).iterdir() if path.is_file()):
            target = options.folder / kind / source.name
            # Jupytext takes the newer of a pair, so half a pair would replace the user's half.
            if source.stem in present:
                print(f"kept your {target}")
            else:
                shutil.copyfile(source, target)
    print(
        f"Run lesion-audit or JupyterLab from {options.folder}; its copies win over the shipped "
        "ones."
    )


def new(options: argparse.Namespace) -> None:
    """Draft a study file for your own table and photos."""
    from helpers.draft import new_study

    if options.file.suffix not in (".yaml", ".yml"):
        raise AuditError(f"A study file's name ends in .yaml, unlike {options.file}.")
    if options.file.exists():
        raise AuditError(f"{options.file} exists already, and is left as it is.")
    text = new_study(options)
    options.file.parent.mkdir(parents=True, exist_ok=True)
    with options.file.open("x", encoding="utf-8") as file:
        file.write(text)
    for name, reason in re.findall(r"# (.+): \w+ # left out: (.+)", text):
        print(f"Left out of the inputs: {name}, because {reason}.")
    print(
        f"Wrote {options.file}. Read it, then run: lesion-audit reports "
        f"{shlex.quote(str(options.file))}"
    )


def audit(options: argparse.Namespace) -> int:
    """Break down any model's predictions by subgroup. Trains nothing."""
    from helpers.runner import run_study
    from helpers.table_options import audit_study

    name = options.name or options.file.stem
    if not re.fullmatch(r"\w[^/\\:]*", name):
        raise AuditError(f"'{name}' cannot name a folder. Give another with --name.")
    file = Path("build", name, f"{name}.yaml")
    if name in ["cache", *available("params", "*.yaml", Path.cwd())] or (
        Path("reports", name).exists() and not file.exists()
    ):
        raise AuditError(f"'{name}' is the name of another report. Give another with --name.")
    text = audit_study(options, file)
    if file.exists() and not options.name:
        tables = {json.loads(each)["cohort"]["table"] for each in (text, file.read_text("utf-8"))}
        if len(tables) > 1:
            raise AuditError(f"The report '{name}' is of another file. Give this one a --name.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")
    study = load_study(str(file), Path.cwd())
    print(f"{name}:", flush=True)
    return _conclude([study], [run_study(study)], options.strict)
