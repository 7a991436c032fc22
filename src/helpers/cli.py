"""The `lesion-audit` command."""

import argparse
import sqlite3
import sys
from collections.abc import Sequence
from pathlib import Path

from helpers.errors import AuditError
from helpers.study import Study, available, load_study

# Each command imports what it needs, so that --help and `check` answer at once.


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    try:
        return options.command(options) or 0
    except (AuditError, OSError, sqlite3.Error) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nStopped. The last report is untouched, and the next run resumes.", file=sys.stderr)
        return 130


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(
        prog="lesion-audit",
        description="Shows what a skin-lesion classifier depends on and whom it fails.",
    )
    commands = main.add_subparsers(required=True, metavar="COMMAND")
    data = argparse.ArgumentParser(add_help=False)
    data.add_argument("--data", type=Path, metavar="DIR", help="the folder of data sets")
    study = {"metavar": "STUDY", "help": "a name in params/, or the path of a study file"}

    def add(command: object, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        name, summary = command.__name__, command.__doc__  # type: ignore[attr-defined]
        added = commands.add_parser(name, help=summary, description=summary, parents=parents)
        added.set_defaults(command=command)
        return added

    run = add(reports, data)
    run.add_argument("studies", nargs="*", **study)  # type: ignore[arg-type]
    run.add_argument("--only", metavar="NOTEBOOK", help="run this notebook and the summary alone")
    run.add_argument("--force", action="store_true", help="run even what is up to date")
    run.add_argument("--scheduler", metavar="ADDRESS", help="train networks on this Dask cluster")
    for command in (check, fetch):
        add(command, data).add_argument("study", **study)  # type: ignore[arg-type]
    return main


def reports(options: argparse.Namespace) -> int:
    """Render the named studies, or every study whose data are present."""
    from helpers.notebook import sources
    from helpers.runner import run_study

    if options.data and not options.data.is_dir():
        raise AuditError(f"There is no data folder {options.data}.")
    names = options.studies or available("params", "*.yaml", Path.cwd())
    studies = [load_study(name, Path.cwd(), options.data, options.scheduler) for name in names]
    listed = [sources(study) for study in studies]  # every study is validated before any is run
    pages = []
    for study, notebooks in zip(studies, listed, strict=True):
        if not options.studies and (reason := _reason_to_skip(study)):
            print(f"{study.name}: skipped, {reason}")
        elif options.studies or options.only in (None, *notebooks):
            print(f"{study.name}:", flush=True)
            pages.append(run_study(study, options.only, options.force))
    if not pages:
        raise AuditError(f"No study with data has a notebook '{options.only}'.")
    for page in pages:
        print(f"Open {page.relative_to(Path.cwd().resolve())}")
    return 0


def _reason_to_skip(study: Study) -> str | None:
    if study.spec.only_when_named:
        return f"it is slow and runs only when named: make reports STUDY={study.name}"
    return None if study.has_data else study.how_to_get_data()


def check(options: argparse.Namespace) -> None:
    """Read a study's cohort and print its counts."""
    from helpers.cohort import load_cohort
    from helpers.notebook import sources

    study = load_study(options.study, Path.cwd(), options.data)
    sources(study)
    cohort = load_cohort(study)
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
    print(f"Hash {cohort.digest[:12]}")


def fetch(options: argparse.Namespace) -> None:
    """Download a study's data, with checksums."""
    from helpers.fetch import fetch

    fetch(load_study(options.study, Path.cwd(), options.data))
