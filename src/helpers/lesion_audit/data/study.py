"""Find and load a study file, and say where its inputs and outputs live."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from lesion_audit.base.cache import PACKAGE
from lesion_audit.base.errors import AuditError, listing, suggestion
from lesion_audit.data.schema import StudySpec


@dataclass(frozen=True)
class Study:
    file: Path
    spec: StudySpec
    root: Path
    data: Path | None
    scheduler: str | None = None  # a Dask address for the training jobs

    @property
    def name(self) -> str:
        return self.file.stem

    @property
    def build(self) -> Path:
        return self.root / "build" / self.name

    @property
    def reports(self) -> Path:
        return self.root / "reports" / self.name

    @property
    def cache(self) -> Path:
        return self.root / "build" / "cache"

    @property
    def folder(self) -> Path:
        """Where the cohort's paths start: a folder of the data folder, or beside the study file."""
        if self.spec.synthetic:
            return self.cache / "synthetic"
        if self.spec.cohort.folder is None:
            return self.file.parent
        return (self.data or self.root / "data") / self.spec.cohort.folder

    @property
    def weights(self) -> dict[str, Path]:
        return {name: self.file.parent / file for name, file in self.spec.weights.items()}

    @property
    def has_data(self) -> bool:
        return self.spec.synthetic or (self.folder / self.spec.cohort.table).is_file()

    def how_to_get_data(self, lacking: str | None = None) -> str:
        advice = f"no {lacking or self.spec.cohort.table} in {self.folder}."
        if self.spec.source.files:
            gigabytes = sum(file.size for file in self.spec.source.files.values()) / 1e9
            advice += f" Run `make data STUDY={self.name}` ({gigabytes:.1f} GB), or"
        elif self.spec.source.page:
            advice += f" Get it from {self.spec.source.page}, or"
        else:
            advice += " Put it there, or"
        if self.spec.cohort.folder is None:
            return f"{advice} correct the study file."
        return f"{advice} point DATA= or --data at the folder that holds it."


def shipped(kind: str) -> Path:
    """The project's own `notebooks` or `params`: inside a wheel, or atop the checkout."""
    return PACKAGE / kind if (PACKAGE / kind).is_dir() else PACKAGE.parents[2] / kind


def available(kind: str, pattern: str, root: Path) -> dict[str, Path]:
    """The study files or notebooks by name. Local copies win over shipped ones."""
    folders = (shipped(kind), root / kind)
    return {path.stem: path for folder in folders for path in sorted(folder.glob(pattern))}


def find_study(name: str, root: Path, beside: Path | None = None) -> Path:
    if name.endswith((".yaml", ".yml")):
        if not (file := (beside or root) / name).is_file():
            raise AuditError(f"There is no study file {file}.")
        return file.resolve()
    studies = available("params", "*.yaml", root)
    if name not in studies:
        raise AuditError(f"There is no study '{name}'. {suggestion(name, studies)}")
    return studies[name].resolve()


def load_study(
    name: str, root: Path, data: Path | None = None, scheduler: str | None = None
) -> Study:
    file = find_study(name, root)
    if file.stem == "cache":
        raise AuditError(f"{file.name}: build/cache is taken; give the study another name.")
    spec = validated(file, _read(file, root, ()))
    return Study(file, spec, root.resolve(), data and data.resolve(), scheduler)


def external_study(study: Study) -> Study:
    """The external test's cohort, kept to the mapped labels and read for the mapped fields."""
    external, kinds = study.spec.external, study.spec.cohort.fields
    assert external
    file = find_study(external.study, study.root, study.file.parent)
    given = _read(file, study.root, ())
    cohort = _merge(given.get("cohort"), external.cohort)
    if isinstance(label := cohort["label"], list):  # one-hot
        unmapped = {name: "True" for name in label if name not in external.labels}
        cohort["exclude"] = cohort.get("exclude", {}) | unmapped
    else:
        cohort["where"] = cohort.get("where", {}) | {label: list(external.labels)}
    cohort["classes"] = dict(external.labels)
    theirs = cohort.get("malignant", [])
    theirs = [str(name) for name in (theirs if isinstance(theirs, list) else [theirs])]
    mapped = [name for name in theirs if name in external.labels]
    # With `cancer_there`, its own list need not name any of these labels.
    cohort["malignant"] = list(external.labels) if external.cancer_there else mapped
    if not cohort["malignant"]:
        raise AuditError(
            f"external.labels maps none of the cancers of {file.name}: {listing(theirs)}. "
            "If its labels are other than these, give external.cancer_there."
        )
    cohort |= {
        "fields": {theirs: kinds[ours] for theirs, ours in external.fields.items()},
        "blocks": {},
    }
    if given.get("synthetic", False) != study.spec.synthetic:
        raise AuditError("A real cohort and a synthetic one cannot test each other.")
    own = ["title", "credit", "limits", "synthetic", "source", "published", "weights", "photo_side"]
    kept: dict[str, Any] = {key: given[key] for key in own if key in given}
    # Changes to its cohort come from this study, so they are public only if this study is.
    kept["public"] = given.get("public", False) and study.spec.public
    spec = validated(file, kept | {"cohort": cohort, "notebooks": {}})
    return replace(study, file=file, spec=spec)


def validated(file: Path, given: dict[str, Any]) -> StudySpec:
    try:
        return StudySpec.model_validate(given)
    except ValidationError as error:
        raise AuditError("\n".join(_explain(file, each) for each in error.errors())) from None


def _explain(file: Path, error: Any) -> str:
    place = ".".join(str(part) for part in error["loc"])
    return ": ".join(filter(None, [file.name, place, error["msg"].removeprefix("Value error, ")]))


def _read(file: Path, root: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if file in children:
        raise AuditError(f"{file.name} extends itself.")
    try:
        # YAML 1.2, where 1e-3 is a number and NO is a word.
        given = YAML(typ="safe", pure=True).load(file)
    except YAMLError as error:
        raise AuditError(f"{file.name} is not valid YAML: {error}") from None
    if not isinstance(given, dict):
        raise AuditError(f"{file.name} must hold keys such as title, cohort and notebooks.")
    if (parent := given.pop("extends", None)) is None:
        return given
    inherited = _read(find_study(str(parent), root, file.parent), root, (*children, file))
    inherited.pop("public", None)  # the child may be of other patients
    # The child's list of notebooks is the list; each keeps the parent's parameters.
    if isinstance(listed := given.get("notebooks"), dict):
        before = inherited.pop("notebooks", {})
        given["notebooks"] = {n: _merge(before.get(n), listed[n] or {}) for n in listed}
    return _merge(inherited, given)


def _merge(base: Any, changes: Any) -> Any:
    """Mappings merge key by key, and null removes a key. Anything else, {} too, replaces."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    merged = base | {k: v if v == {} else _merge(base.get(k), v) for k, v in changes.items()}
    return {k: v for k, v in merged.items() if not (k in changes and v is None)}
