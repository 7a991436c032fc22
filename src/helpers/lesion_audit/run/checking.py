"""Find what would stop a study before any notebook runs, and say what was read."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from lesion_audit.base.errors import AuditError, listing, refuse, suggestion
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.loading import absent_data
from lesion_audit.data.splits import tested
from lesion_audit.data.study import Study, external_study
from lesion_audit.load import load_cohort, load_external
from lesion_audit.models.calling import SCORE
from lesion_audit.models.trained import with_trained
from lesion_audit.report import parameters
from lesion_audit.run.notebook_source import Contract, contract, left_out, needs, offered, sources


def checked_sources(study: Study) -> dict[str, Path]:
    """The study's notebooks, once all that can be checked without data or torch is in order."""
    listed = sources(study)
    used = [study, external_study(study)] if _tests_externally(study) else [study]
    files = [file for each in used if each.has_data for file in each.weights.values()]
    refuse([f"There is no weights file {file}." for file in files if not file.is_file()])
    return listed


def check_study(study: Study) -> None:
    """All that `reports` checks first, and the backbones too, which costs an import of torch."""
    problems: list[str] = []
    uses_backbones = {"photos", "reference"} <= offered(study.spec)
    if _attempt(problems, checked_sources, study) and uses_backbones:
        for name in _backbones(study):
            _attempt(problems, _check_backbone, study, name)
    cohort = _attempt(problems, load_cohort, study)
    refuse(problems)
    cohort = with_trained(cohort, afresh=True)
    describe(cohort)
    check_cohort(cohort)
    if _tests_externally(study) and (advice := absent_data(external_study(study))):
        print(f"The external test will be skipped: {advice}")


def check_cohort(cohort: Cohort) -> None:
    """Refuse a cohort on which the study's notebooks cannot run."""
    study = cohort.study
    contracts = {source.stem: contract(source, study.spec) for source in _running(study)}
    problems = [*_unmet_requirements(cohort, contracts), *_missing_models(cohort, contracts)]
    problems += _absent_population_groups(cohort)
    given = study.spec.predictions or study.spec.trained
    fits = not given or any(each.makes != [] for each in contracts.values())
    _attempt(problems, _check_folds if fits else _check_sides, cohort)
    if study.spec.models:
        _attempt(problems, _check_own_models, study)
    if _tests_externally(study):
        _attempt(problems, _check_external, cohort)
    refuse(problems)


def _attempt(problems: list[str], step: Callable[..., Any], *arguments: Any) -> Any:
    """The step's result; or None, with its refusal noted so that all are told at once."""
    try:
        return step(*arguments)
    except AuditError as error:
        if str(error) not in problems:
            problems.append(str(error))
        return None


def _running(study: Study) -> list[Path]:
    return [source for source in sources(study).values() if not left_out(source, study.spec)]


def _tests_externally(study: Study) -> bool:
    return bool(study.spec.external) and any(needs(each, "external") for each in _running(study))


def _backbones(study: Study) -> list[str]:
    spec, names = study.spec, list(study.spec.backbones)
    if spec.cohort.near_duplicates:
        names.append(spec.cohort.near_duplicates.backbone)
    for source in _running(study):
        values = parameters.defaults(source) | spec.notebooks.get(source.stem, {})
        names += parameters.backbones(source, values, spec)
    return list(dict.fromkeys(names))


def _check_backbone(study: Study, name: str) -> None:
    from lesion_audit.vision import backbones

    backbones.check(name, study.weights.get(name), study.spec.photo_side)


def _unmet_requirements(cohort: Cohort, contracts: dict[str, Contract]) -> Iterator[str]:
    for name, declared in contracts.items():
        if declared.photos_or_fields and not cohort.supports & {"photos", "fields"}:
            yield (
                f"{name} has nothing to learn from. Give cohort.photos or cohort.fields, or take "
                "it out of notebooks."
            )
        if not declared.complete_records:
            continue
        complete = cohort.subset(cohort.complete)
        if len(complete) < declared.complete_records:
            blanks = cohort.blank.sum().sort_values(ascending=False, kind="stable")
            fault = f"there are {len(complete):,}"
            if blanks.any():
                fault += f"; most often blank: {listing(blanks.index[blanks > 0], 3)}"
        elif _can_fit(complete):
            continue
        else:
            fault = f"these hold too few {cohort.unit} with cancer, or without"
        yield (
            f"{name} needs {declared.complete_records} records with no blank field, and {fault}. "
            "Name fewer fields, or take it out of notebooks."
        )


def _missing_models(cohort: Cohort, contracts: dict[str, Contract]) -> Iterator[str]:
    made = [*cohort.study.spec.trained, *cohort.imported["model"].unique()]
    audited = cohort.study.spec.audited
    for name, declared in contracts.items():
        if declared.reads_predictions and not made:
            yield (
                f"{name} reads predictions, and no notebook before it makes any for this cohort. "
                "List one that does first, give `predictions`, or take it out of notebooks."
            )
        elif declared.reads_predictions and audited and audited not in made:
            yield (
                f"audited: no notebook before {name} makes '{audited}' for this cohort. List one "
                f"that does first, or audit another. {suggestion(audited, set(made))}"
            )
        if declared.makes is None:  # any model may exist from here on
            return
        made += declared.makes


def _absent_population_groups(cohort: Cohort) -> Iterator[str]:
    population = cohort.study.spec.population
    for attribute, shares in (population.shares if population else {}).items():
        groups = list(cohort.subgroups[attribute].cat.categories)
        if shares and not set(shares) & set(groups):  # one that is absent is a finding
            yield (
                f"population.shares.{attribute} names {listing(shares)}, but the groups are "
                f"{listing(groups)}. Use those names, or set `population: null`."
            )


def _check_sides(cohort: Cohort) -> None:
    if cohort.rows["cancer"].nunique() < 2:
        side = "Every" if cohort.rows["cancer"].all() else "No"
        raise AuditError(
            f"{side} row that is left is a cancer, and an audit needs both cancers and other "
            f"lesions. The classes are {listing(cohort.classes)}. Check which are named malignant, "
            "and which rows are left out."
        )


def _check_folds(cohort: Cohort) -> None:
    _check_sides(cohort)
    try:
        folds = cohort.folds
    except AuditError as error:
        raise AuditError(f"{error} Add more, or set fewer `folds` in the study file.") from None
    for fold in tested(folds):
        if len(trained := cohort.rows["label"][folds != fold].unique()) < 2:
            others = [name for name in cohort.classes if name != trained[0]]
            raise AuditError(
                f"Too few {cohort.unit} have {listing(others)}: when they are tested, only "
                f"{trained[0]} is left to learn from. Add more of them, or use `lesion-audit "
                "audit` on the predictions of a model that was trained elsewhere."
            )


def _can_fit(cohort: Cohort) -> bool:
    try:
        _check_folds(cohort)
    except AuditError:
        return False
    return True


def _check_own_models(study: Study) -> None:
    from lesion_audit.models.reference import own_models  # brings scikit-learn

    try:
        own_models(study)
    except AuditError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise AuditError(
            f"models: making {listing(study.spec.models.values())} raised "
            f"{type(error).__name__}: {error}"
        ) from error


def _check_external(cohort: Cohort) -> None:
    other = external_study(cohort.study)
    if absent_data(other):  # the test is then skipped, and says so
        return
    if other.spec.cohort.photos is None:
        raise AuditError(f"external: {other.file.name} has no cohort.photos to test on.")
    try:
        external = load_external(cohort)
    except AuditError as error:
        raise AuditError(f"external, {other.file.name}: {error}") from None
    if not len(external):
        raise AuditError(
            f"external: every photo of {other.file.name} is in this cohort too, so none is left "
            "to test on. Name another cohort."
        )


def describe(cohort: Cohort) -> None:
    """Print what was read, so that a misreading shows before any result does."""
    study, rows = cohort.study, cohort.rows
    print(f"{study.spec.title}: {len(rows):,} rows, {rows['patient_id'].nunique():,} {cohort.unit}")
    # Where predictions only say cancer or not, so does the label.
    classes = rows["diagnosis" if "diagnosis" in rows else "label"]
    for name, cancer in rows["cancer"].groupby(classes, observed=True):
        print(f"  {name}: {len(cancer):,}, {'cancer' if cancer.all() else 'not cancer'}")
    for reason, count in cohort.excluded["reason"].value_counts().items():
        print(f"  excluded, {reason}: {count:,}")
    if len(names := cohort.fields.columns):
        print(f"Fields: {listing(names, 30)}; {cohort.complete.sum():,} rows with none blank")
    for name, groups in cohort.subgroups.items():
        counts = groups.value_counts(sort=False).items()
        print(f"{name}: {'; '.join(f'{group} {count:,}' for group, count in counts)}")
    for model, own in cohort.imported.groupby("model", sort=False):
        called = own["predicted"].isin(cohort.malignant).sum()
        rule = _call_rule(cohort, own)
        print(f"Model {model}: calls {called:,} of {len(own):,} rows cancer, {rule}")
    for model, found in cohort.probes.items():
        print(f"Model {model}: answers {len(found['answers'])} rows, {_answer_rule(cohort, model)}")
        for name, outcome in found["fatal_blanks"].items():
            print(f"  it {outcome} if {name} is blank")
    for caveat in cohort.caveats:
        print(caveat)
    print(f"Hash {cohort.digest[:12]}")


def _answer_rule(cohort: Cohort, model: str) -> str:
    threshold, columns = cohort.study.spec.trained[model].threshold, cohort.probes[model]["columns"]
    if columns == [SCORE]:
        return f"cancer from a score of {0.5 if threshold is None else threshold:g} up"
    if threshold is None:
        return f"by the highest of {listing(columns)}"
    return f"cancer where the cancers' probabilities add up to {threshold:g} or more"


def _call_rule(cohort: Cohort, own: pd.DataFrame) -> str:
    given = cohort.study.spec.predictions
    assert given
    if "threshold" in own and pd.notna(threshold := own["threshold"].iloc[0]):
        if given.target_sensitivity:
            return f"from a score near {threshold:g} up, set on the other patients' cancers"
        return f"from a score of {threshold:g} up"
    if given.predicted:
        return f"as given in {listing(given.predicted)}"
    return f"by the highest of {listing(given.score)}"
