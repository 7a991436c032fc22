"""What a study's models, fields and classes are called on its pages."""

from lesion_audit.base import words
from lesion_audit.data.cohort import Cohort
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


def use(spec: StudySpec, loaded: Cohort | None = None) -> None:
    cohort, own, values = spec.cohort, [*spec.trained, *spec.models], []
    if loaded is not None:
        own += list(loaded.imported["model"].unique())
        for frame in (loaded.subgroups, loaded.fields.select_dtypes("category")):
            values += [str(value) for _, column in frame.items() for value in column.cat.categories]
    columns = [*cohort.fields, *cohort.blocks, *cohort.subgroups]
    names = {name: name.replace("_", " ") for name in columns} | cohort.classes
    if not spec.predictions:  # a file may use our names for other models
        names |= MODELS
    names |= spec.names
    cancers = {f"{CANCER} {name}": names.get(name, name) for name in cohort.malignant}
    alone = len(own) == 1 and bool(spec.predictions or not spec.fits_reference_models)
    in_sentences = {name: "the model" if alone else f"the “{name}” model" for name in own}
    if loaded is not None:  # a class called 1 or True would read as a count or a slip
        bare = [
            c for c in loaded.classes if c.lower() in ("true", "false", "yes", "no") or c.isdigit()
        ]
        in_sentences |= {name: f"class “{name}”" for name in bare}
    words.use_names(cancers | {c: n for c, n in names.items() if c != n}, in_sentences, values)
