"""What each `lesion-audit` subcommand does."""

import argparse
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lesion_audit.base.cache import file_digest, rebuilding
from lesion_audit.base.errors import AuditError
from lesion_audit.data.study import Study, available, load_study, shipped

# Each command imports what it needs, so that --help and `check` answer at once.

WORST_FIRST = ["fails", "inconclusive", "passes"]


def reports(options: argparse.Namespace) -> int:
    """Render the named studies, or every study whose data are present."""
    from lesion_audit.run.checking import checked_sources
    from lesion_audit.run.runner import run_study

    if options.data and not options.data.is_dir():
        raise AuditError(f"There is no data folder {options.data}.")
    names = options.studies or available("params", "*.yaml", Path.cwd())
    studies = [load_study(name, Path.cwd(), options.data, options.scheduler) for name in names]
    listed = [checked_sources(study) for study in studies]  # all, before any is run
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


def _conclude(studies: list[Study], pages: list[Path], strict: bool) -> int:
    verdicts = {study.name: _verdicts(study) for study in studies}
    for name, by_model in verdicts.items():
        for model, verdict in by_model.items():
            print(f"{name}: by the release rule, {model}: {verdict}")
        if strict and not by_model:
            print(f"{name}: no up-to-date page applies the release rule")
    for page in pages:
        print(f"Open {page.relative_to(Path.cwd().resolve())}")
    for study in studies:
        if study.spec.synthetic and "fails" in verdicts[study.name].values():
            print(f"{study.name}: its data are synthetic, and its failure is planted on purpose")
    passed = all(set(by_model.values()) == {"passes"} for by_model in verdicts.values())
    return 3 if strict and not passed else 0


def _verdicts(study: Study) -> dict[str, str]:
    """Each model's worst verdict, in the shared report or in the owner's full tables."""
    from lesion_audit.report.steps import Step

    summary = Step.of(study, "summary")
    notes = summary.notes("release")
    for name in summary.record.get("earlier", []):
        notes += Step.of(study, name).notes("full release")
    verdicts: dict[str, str] = {}
    for note in notes:
        so_far = verdicts.get(note["model"], "passes")
        verdicts[note["model"]] = min(so_far, note["verdict"], key=WORST_FIRST.index)
    return verdicts


def _reason_to_skip(study: Study) -> str | None:
    from lesion_audit.data.loading import absent_data

    if study.spec.only_when_named:
        return f"it is slow and runs only when named: make reports STUDY={study.name}"
    return absent_data(study)


def check(options: argparse.Namespace) -> None:
    """Read a study's cohort and print its counts, or say why the study cannot run."""
    from lesion_audit.run.checking import check_study

    study = load_study(options.study, Path.cwd(), options.data)
    rebuilding(lambda: check_study(study))


def fetch(options: argparse.Namespace) -> None:
    """Download a study's data, with checksums."""
    from lesion_audit.data.fetch import fetch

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
    from lesion_audit.run.draft import write_draft

    write_draft(options)


def audit(options: argparse.Namespace) -> int:
    """Break down, search and compare any models' predictions. Trains nothing."""
    from lesion_audit.load import load_cohort
    from lesion_audit.run.runner import run_study
    from lesion_audit.run.table_options import audit_study, with_comparison

    name = options.name or options.file.stem
    if not re.fullmatch(r"\w[^/\\:]*", name):
        raise AuditError(f"'{name}' cannot name a folder. Give another with --name.")
    if name in ["cache", *available("params", "*.yaml", Path.cwd())]:
        raise AuditError(f"'{name}' is the name of another report. Give another with --name.")
    file = Path("build", name, f"{name}.yaml")
    with _audit_file(name, text := audit_study(options, file)):
        # Only reading the scores tells whether several columns are classes or models.
        models = load_cohort(load_study(str(file), Path.cwd())).imported["model"].unique()
        with _audit_file(name, with_comparison(text, options, list(models))):
            study = load_study(str(file), Path.cwd())
            print(f"{name}:", flush=True)
            page = run_study(study)
    return _conclude([study], [page], options.strict)


@contextmanager
def _audit_file(name: str, text: str) -> Iterator[None]:
    """Write an audit's study file, and put back what was there unless the block succeeds."""
    from lesion_audit.run.ledger import Ledger

    ledger = Ledger(Path.cwd().resolve(), name)
    file, content = ledger.audit_file, text.encode()
    before = file.read_bytes() if file.exists() else None
    if before and before != content and not ledger.untouched(file):
        if not ledger.audited_table():
            raise AuditError(f"{file} is not an audit's. Give this one another name with --name.")
        ledger.keep([file], "replaced-audit")
    first = not ledger.build.exists()
    ledger.build.mkdir(parents=True, exist_ok=True)
    still_ours = [file_digest(file)] if ledger.untouched(file) else []
    file.write_bytes(content)
    ledger.files[file] = [*still_ours, file_digest(file)]
    ledger.save()
    try:
        yield
    except BaseException:
        if before is None:
            file.unlink()
        else:
            file.write_bytes(before)
        if first and {path.name for path in ledger.build.iterdir()} <= {".lock", "published"}:
            shutil.rmtree(ledger.build)
        raise
