"""What a study file may say. docs/study-files.md explains each key."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from lesion_audit.base.errors import suggestion

# YAML turns 3 and true into a number and a boolean; in a table they are text.
Text = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, int | float) else v)]
Values = Annotated[list[Text], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
Share = Annotated[float, Field(ge=0, le=1)]
BUILT_IN_MODELS = [
    "metadata",
    "image",
    "fusion",
    "dropout_fusion",
    "guarded_fusion",
    "fusion_without_form",
    "caen",
    "kernel",
]
MOST_LEVELS = 50  # of one field that models tell apart
ModelName = Annotated[str, Field(pattern=r"^\w[\w-]*$")]
Function = Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]  # module:function
Finite = Annotated[float, Field(allow_inf_nan=False)]
Kind = Literal["number", "category", "boolean"]


def _named(classes: Any) -> Any:
    """Classes given as a list are their own full names."""
    return {str(name): name for name in classes} if isinstance(classes, list) else classes


class Block(BaseModel):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def known_keys_only(cls, given: Any) -> Any:
        if isinstance(given, dict):
            unknown = [str(key) for key in given if key not in cls.model_fields]
            problems = [f"unknown key '{k}'. {suggestion(k, cls.model_fields)}" for k in unknown]
            if problems:
                raise ValueError(" ".join(problems))
        return given


class Subgroup(Block):
    column: Text
    groups: dict[Text, Values] = {}
    bins: list[float] = []
    contains: bool = False  # the groups list parts of values, such as a host in an address

    @model_validator(mode="after")
    def one_way_to_group(self) -> Self:
        if self.groups and self.bins:
            raise ValueError("give groups or bins, not both")
        if any(low >= high for low, high in pairwise(self.bins)):
            raise ValueError("bins must increase")
        values = [value for members in self.groups.values() for value in members]
        if len(set(values)) < len(values):
            raise ValueError("a value is in two groups")
        return self


class Selection(Block):
    column: Text
    values: Values = ["True"]


class Join(Block):
    table: str
    key: Text
    on: Text | None = None  # the main table's column, if it has another name


class NearDuplicates(Block):
    backbone: str = "vit_small_patch14_dinov2.lvd142m"
    threshold: Share = 0.92


class CohortSpec(Block):
    table: str
    label: Text | list[Text]  # several columns are one-hot
    malignant: Values = Field(min_length=1)
    folder: str | None = None
    photos: str | None = None
    image_id: Text | None = None
    patient_id: Text | None = None
    lesion_id: Text | None = None
    classes: Annotated[dict[Text, Text], BeforeValidator(_named)] = {}
    unmarked: Text | None = None  # the class of a one-hot row with no mark; "" leaves it out
    finer_diagnosis: Text | None = None  # a column, for which gaps in sensitivity are adjusted
    biopsied: Selection | None = None
    fields: dict[Text, Kind] = {}
    blank: list[Text] = []
    unknown: list[Text] = []
    recode: dict[Text, dict[Text, Text]] = {}
    subgroups: dict[Text, Subgroup] = {}
    blocks: dict[Text, list[Text]] = {}
    join: list[Join] = []
    where: dict[Text, Values] = {}
    exclude: dict[Text, Values] = {}
    allow_missing_photos: bool = False
    one_case_a_lesion: bool = False
    near_duplicates: NearDuplicates | None = None

    @model_validator(mode="after")
    def roles_agree(self) -> Self:
        if self.photos is not None and self.image_id is None:
            raise ValueError("photos are found by name, so image_id must be given with them")
        if self.one_case_a_lesion and self.lesion_id is None:
            raise ValueError("one_case_a_lesion needs lesion_id")
        barred = [*self.label_columns, *self.id_columns, self.biopsied and self.biopsied.column]
        barred.append(self.finer_diagnosis)
        for name in self.fields:
            if name in barred:
                raise ValueError(f"'{name}' is an id or follows from the diagnosis: not a field")
        if "all" in self.subgroups:
            raise ValueError("'all' means everyone here, so give that subgroup another name")
        for subgroup in self.subgroups.values():
            if subgroup.column in self.id_columns and not (subgroup.groups or subgroup.bins):
                raise ValueError(f"'{subgroup.column}' is an id, and groups' names are published")
        for block, members in self.blocks.items():
            for name in members:
                if name not in self.fields:
                    hint = suggestion(name, self.fields)
                    raise ValueError(f"block '{block}' names '{name}', not a field. {hint}")
        return self

    @property
    def label_columns(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label

    @property
    def id_columns(self) -> list[str]:
        return [name for name in (self.image_id, self.patient_id, self.lesion_id) if name]

    @property
    def columns(self) -> list[str]:
        """Every column that the study file names."""
        picked = [*self.subgroups.values(), self.biopsied]
        named = [*self.label_columns, *self.id_columns, *self.fields, *self.recode]
        named += [*self.where, *self.exclude, *filter(None, [self.finer_diagnosis])]
        return list(dict.fromkeys(named + [each.column for each in picked if each]))


class Download(Block):
    url: str
    sha256: str
    size: int


class Source(Block):
    page: str | None = None
    files: dict[str, Download] = {}


class Published(Block):
    counts: dict[Text, int] = {}
    larger_photos: bool = False  # than the networks take, so a cohort of small ones is a copy
    # protocol -> arm -> metric
    figures: dict[str, dict[Text, dict[Text, float]]] = {}


class Population(Block):
    name: str
    shares: dict[Text, dict[Text, Share]]


class LedgerEntry(Block):
    collected: str
    source: str
    # None until somebody has asked; empty if they asked and heard of none.
    concerns: (
        list[Literal["irrelevant", "unreliable", "shorthand", "subjective", "added late"]] | None
    ) = None
    contradicted: str | None = None


class Imported(Block):
    """Predictions that the cohort's table already holds."""

    score: Values = []
    predicted: Values = []
    threshold: Finite | list[Finite] | None = None  # a list has one for each model
    target_sensitivity: Share | None = None
    model: Text | None = None

    @property
    def columns(self) -> list[str]:
        return [*self.score, *self.predicted, *filter(None, [self.model])]


class Trained(Block):
    """A model that is only ever called, never fitted."""

    predict: Function
    embed: Function | None = None
    threshold: Share | None = None


class Release(Block):
    cancer_sensitivity: Share = 0.8
    cancer_specificity: Share = 0.6
    attributes: list[Text] | None = None  # every subgroup, unless named
    cancers: dict[Text, Share] = {}  # the least share of one class that must be called a cancer


class Guard(Block):
    """Changes to the fields that `guarded_fusion` reads."""

    leave_out: list[Text] = []
    keep: list[Text] = []


class External(Block):
    study: str
    cohort: dict[str, Any] = {}  # changes to that study's cohort
    labels: dict[Text, Text]  # theirs: ours; rows with any other label are left out
    fields: dict[Text, Text] = {}  # theirs: ours
    cancer_there: Selection | None = None  # its own definition, if not its `malignant`


class View(Block):
    rotation: float = 0
    zoom: float = Field(default=1, ge=1)

    @property
    def changes(self) -> dict[str, float]:
        return self.model_dump(exclude_defaults=True)


class Statements(Block):
    """What reporting checklists ask, and only the authors know."""

    intended_use: str = ""
    reference_standard: str = ""
    ethics: str = ""
    funding: str = ""


class StudySpec(Block):
    title: Text
    cohort: CohortSpec
    notebooks: dict[str, Annotated[dict[str, Any], BeforeValidator(lambda v: v or {})]]
    credit: str = ""
    limits: list[str] = []  # what its authors know that the data cannot show
    statements: Statements = Statements()
    names: dict[Text, Text] = {}  # a model, field, block, attribute or "attribute group": in words
    papers: bool = False  # also run the papers' own protocols, and the essay's simulation
    synthetic: bool = False
    public: bool = False  # the data are published already, so small groups are shown
    share_images: bool = False
    only_when_named: bool = False
    seed: int = Field(default=0, ge=0)
    folds: int = Field(default=5, ge=2)
    draws: int = Field(default=3, ge=1)  # of the folds; headlines and verdicts rest on them all
    resamples: int | None = Field(default=None, ge=200)
    backbones: list[str] = Field(default=["resnet18.a1_in1k"], min_length=1)
    photo_side: int = Field(default=224, ge=112, le=224)  # for backbones that take any size
    views: list[View] = Field(default=[View()], min_length=1)
    weights: dict[str, str] = {}
    models: dict[ModelName, Function] = {}
    trained: dict[ModelName, Trained] = {}
    reference_models: bool = False  # fit ours beside the `trained` ones
    ledger: dict[Text, LedgerEntry] = {}
    predictions: Imported | None = None
    audited: str | None = None
    release: Release = Release()
    guard: Guard = Guard()
    external: External | None = None
    source: Source = Source()
    published: Published = Published()
    population: Population | None = None

    @property
    def fits_reference_models(self) -> bool:
        asked = self.reference_models or self.models or self.audited in BUILT_IN_MODELS
        return bool(asked or not self.trained)

    @property
    def reproduces_papers(self) -> bool:
        return self.papers or bool(self.published.figures)

    @property
    def callable_models(self) -> list[str]:
        """The audited models, if they can be shown changed inputs: a file of predictions cannot."""
        if self.trained and not self.audited:
            return list(self.trained)
        photos, fields = self.cohort.photos is not None, bool(self.cohort.fields)
        fed = {"guarded_fusion": fields, "kernel": photos, "image": photos, "metadata": fields}
        ours = [name for name, has in (fed | {"fusion": photos and fields}).items() if has]
        if self.audited:
            return [self.audited] if self.audited in [*self.trained, *self.models, *ours] else []
        return [] if self.predictions else ours

    @model_validator(mode="after")
    def trained_can_be_called(self) -> Self:
        for name, model in self.trained.items():
            if name in [*BUILT_IN_MODELS, *self.models]:
                raise ValueError(f"trained: '{name}' is the name of another model")
            if model.embed and self.cohort.photos is None:
                raise ValueError(f"trained.{name}.embed needs cohort.photos")
            if self.cohort.photos is None and not self.cohort.fields:
                raise ValueError(f"trained.{name} has nothing to read: give photos or fields")
            if self.cohort.one_case_a_lesion:
                raise ValueError("a trained model scores each photo, so lesions cannot be pooled")
        return self

    @model_validator(mode="after")
    def names_agree(self) -> Self:
        if self.predictions and self.cohort.one_case_a_lesion:
            raise ValueError("predictions made elsewhere cannot be pooled by lesion")
        attributes = self.cohort.subgroups
        groups = [
            code for code in self.names if code.startswith(tuple(f"{a} " for a in attributes))
        ]
        for codes in (attributes, [code for code in groups if code not in self.cohort.fields]):
            shown = [self.names.get(code, code) for code in codes]
            if twice := [name for name in shown if shown.count(name) > 1]:
                raise ValueError(f"names: two groups or subgroups are both called '{twice[0]}'")
        if taken := [name for name in self.models if name in BUILT_IN_MODELS]:
            raise ValueError(f"models: '{taken[0]}' is the name of a built-in model")
        choices = [*BUILT_IN_MODELS, *self.models, *self.trained]
        if self.audited and not self.predictions and self.audited not in choices:
            raise ValueError(
                f"audited: no model '{self.audited}'. {suggestion(self.audited, choices)}"
            )
        for name in self.release.cancers:
            if name not in self.cohort.malignant:
                hint = suggestion(name, self.cohort.malignant)
                raise ValueError(
                    f"release.cancers: '{name}' is not one of cohort.malignant. {hint}"
                )
        guarded = [*self.guard.leave_out, *self.guard.keep]
        for name in [
            *self.ledger,
            *guarded,
            *(self.external.fields.values() if self.external else []),
        ]:
            if name not in self.cohort.fields:
                hint = suggestion(name, self.cohort.fields)
                raise ValueError(f"'{name}' is not one of cohort.fields. {hint}")
        shares = self.population.shares if self.population else {}
        for name in [*shares, *(self.release.attributes or [])]:
            if name not in self.cohort.subgroups:
                hint = suggestion(name, self.cohort.subgroups)
                raise ValueError(f"'{name}' is not one of cohort.subgroups. {hint}")
        return self
