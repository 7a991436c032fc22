"""Find what would stop a study before any notebook runs, and say what was read."""

from pathlib import Path
from typing import Any

from lesion_audit.base.errors import AuditError, refuse
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.study import Study, external_study
from lesion_audit.load import load_cohort
from lesion_audit.run.notebook_source import needs, sources


def checked_sources(study: Study) -> dict[str, Path]:
    """The study's notebooks, once all that can be checked without data or torch is in order."""
    listed = sources(study)
    used = [study]
    if study.spec.external and any(needs(source, "external") for source in listed.values()):
        used.append(external_study(study))
    files = [file for each in used if each.has_data for file in each.weights.values()]
    refuse([f"There is no weights file {file}." for file in files if not file.is_file()])
    return listed


def check_study(study: Study) -> None:
    problems = []
    for step in (checked_sources, load_cohort):
        try:
            cohort: Any = step(study)
        except AuditError as error:
            problems.append(str(error))
    refuse(problems)
    check_cohort(cohort)
    describe(cohort)


def check_cohort(cohort: Cohort) -> None:
    """Refuse a cohort on which the study's notebooks cannot run."""
    if not cohort.study.spec.predictions:
        cohort.split(cohort.study.spec.seed)


def describe(cohort: Cohort) -> None:
    study, rows = cohort.study, cohort.rows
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
