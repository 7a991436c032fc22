"""Find and load a study file, and say where its inputs and outputs live."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from helpers.errors import AuditError, suggestion
from helpers.schema import StudySpec

PACKAGE = Path(__file__).parent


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
        """Where the cohort's table and photos are."""
        if self.spec.synthetic:
            return self.cache / "synthetic"
        # A study file kept outside params/ points at files from where it stands.
        default = self.root / "data" if self.file.parent.name == "params" else self.file.parent
        return (self.data or default) / self.spec.cohort.folder

    @property
    def weights(self) -> dict[str, Path]:
        return {name: self.file.parent / file for name, file in self.spec.weights.items()}

    @property
    def has_data(self) -> bool:
        return self.spec.synthetic or (self.folder / self.spec.cohort.table).is_file()

    def how_to_get_data(self) -> str:
        advice = f"no {self.spec.cohort.table} in {self.folder}."
        if self.spec.source.files:
            gigabytes = sum(file.size for file in self.spec.source.files.values()) / 1e9
            advice += f" Run `make data STUDY={self.name}` ({gigabytes:.1f} GB), or"
        elif self.spec.source.page:
            advice += f" Get it from {self.spec.source.page}, or"
        else:
            advice += " Put it there, or"
        return f"{advice} point DATA= or --data at the folder that holds it."


def shipped(kind: str) -> Path:
    """The project's own `notebooks` or `params`: inside a wheel, or atop the checkout."""
    return PACKAGE / kind if (PACKAGE / kind).is_dir() else PACKAGE.parents[1] / kind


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
    try:
        spec = StudySpec.model_validate(_read(file, root, ()))
    except ValidationError as error:
        raise AuditError("\n".join(_explain(file, each) for each in error.errors())) from None
    return Study(file, spec, root.resolve(), data and data.resolve(), scheduler)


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
    # The child's list of notebooks is the list; each keeps the parent's parameters.
    if isinstance(listed := given.get("notebooks"), dict):
        before = inherited.pop("notebooks", {})
        given["notebooks"] = {n: _merge(before.get(n), listed[n] or {}) for n in listed}
    return _merge(inherited, given)


def _merge(base: Any, changes: Any) -> Any:
    """Mappings merge key by key; anything else, an empty mapping too, replaces."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {k: v if v == {} else _merge(base.get(k), v) for k, v in changes.items()}
