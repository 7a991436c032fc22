"""What a study's models, fields and classes are called on its pages."""

from collections.abc import Iterable

from lesion_audit.base import words
from lesion_audit.data.schema import StudySpec

CANCER = "cancer type"  # the attribute whose groups are the diagnoses
MODELS = {
    "image": "the photo model",
    "metadata": "the record model",
    "fusion": "the usual model",
    "dropout_fusion": "the dropout model",
    "guarded_fusion": "the guarded model",
    "fusion_without_form": "the form-free model",
    "caen": "the cost-aware network",
    "kernel": "the kernel model",
}


def use(spec: StudySpec, imported: Iterable[str] = ()) -> None:
    cohort, own = spec.cohort, [*spec.trained, *spec.models, *imported]
    columns = [*cohort.fields, *cohort.blocks, *cohort.subgroups]
    names = {name: name.replace("_", " ") for name in columns} | cohort.classes
    if not spec.predictions:  # a file may use our names for other models
        names |= MODELS
    names |= spec.names
    cancers = {f"{CANCER} {name}": names.get(name, name) for name in cohort.malignant}
    alone = len(own) == 1 and bool(spec.predictions or not spec.fits_reference_models)
    words.use_names(
        cancers | names, {name: "the model" if alone else f"the “{name}” model" for name in own}
    )
