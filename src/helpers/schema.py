"""What a study file may say. docs/study-files.md explains each key."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from helpers.errors import suggestion

# YAML turns 3 and true into a number and a boolean; in a table they are text.
Text = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, int | float) else v)]
Share = Annotated[float, Field(ge=0, le=1)]
BUILT_IN_MODELS = [
    "metadata",
    "image",
    "fusion",
    "dropout_fusion",
    "guarded_fusion",
    "caen",
    "kernel",
]
ModelName = Annotated[str, Field(pattern=r"^\w[\w-]*$")]
Kind = Literal["number", "category", "boolean"]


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
    groups: dict[Text, list[Text]] = {}
    bins: list[float] = []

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
    values: list[Text] = ["True"]


class CohortSpec(Block):
    table: str
    label: Text
    malignant: list[Text] = Field(min_length=1)
    folder: str = "."
    photos: str | None = None
    image_id: Text | None = None
    patient_id: Text | None = None
    lesion_id: Text | None = None
    classes: dict[Text, Text] = {}
    biopsied: Selection | None = None
    fields: dict[Text, Kind] = {}
    blank: list[Text] = []
    unknown: list[Text] = []
    recode: dict[Text, dict[Text, Text]] = {}
    subgroups: dict[Text, Subgroup] = {}
    blocks: dict[Text, list[Text]] = {}
    allow_missing_photos: bool = False

    @model_validator(mode="after")
    def roles_agree(self) -> Self:
        if self.photos is not None and self.image_id is None:
            raise ValueError("photos are found by name, so image_id must be given with them")
        barred = [self.label, *self.id_columns, self.biopsied and self.biopsied.column]
        for name in self.fields:
            if name in barred:
                raise ValueError(f"'{name}' is an id or follows from the diagnosis: not a field")
        for block, members in self.blocks.items():
            for name in members:
                if name not in self.fields:
                    hint = suggestion(name, self.fields)
                    raise ValueError(f"block '{block}' names '{name}', not a field. {hint}")
        return self

    @property
    def id_columns(self) -> list[str]:
        return [name for name in (self.image_id, self.patient_id, self.lesion_id) if name]

    @property
    def columns(self) -> list[str]:
        """Every column that the study file names."""
        picked = [*self.subgroups.values(), self.biopsied]
        named = [self.label, *self.id_columns, *self.fields, *self.recode]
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
    photo_side: int | None = None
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


class StudySpec(Block):
    title: Text
    cohort: CohortSpec
    notebooks: dict[str, Annotated[dict[str, Any], BeforeValidator(lambda v: v or {})]]
    credit: str = ""
    synthetic: bool = False
    share_images: bool = False
    only_when_named: bool = False
    seed: int = Field(default=0, ge=0)
    folds: int = Field(default=5, ge=2)
    resamples: int = Field(default=10_000, ge=200)
    backbones: list[str] = Field(default=["resnet18.a1_in1k"], min_length=1)
    weights: dict[str, str] = {}
    models: dict[ModelName, Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]] = {}
    ledger: dict[Text, LedgerEntry] = {}
    source: Source = Source()
    published: Published = Published()
    population: Population | None = None

    @model_validator(mode="after")
    def names_agree(self) -> Self:
        if taken := [name for name in self.models if name in BUILT_IN_MODELS]:
            raise ValueError(f"models: '{taken[0]}' is the name of a built-in model")
        for name in self.ledger:
            if name not in self.cohort.fields:
                hint = suggestion(name, self.cohort.fields)
                raise ValueError(f"the ledger names '{name}', not a field. {hint}")
        for name in self.population.shares if self.population else ():
            if name not in self.cohort.subgroups:
                hint = suggestion(name, self.cohort.subgroups)
                raise ValueError(f"population names '{name}', not a subgroup. {hint}")
        return self
