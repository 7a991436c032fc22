"""Shows what a skin-lesion classifier depends on and whom it fails. See docs/api.md."""

import pkgutil
import warnings
from typing import Any

# The public names. Each is imported when it is first used, so that `evaluate` never loads torch.
_HOMES = {
    "evaluate": "run.evaluation:evaluate",
    "find_failures": "run.evaluation:find_failures",
    "compare": "run.evaluation:compare",
    "load_cohort": "load:load_cohort",
    "Estimates": "stats.estimate_table:Estimates",
    "AuditError": "base.errors:AuditError",
    # For pages
    "Page": "report.page:Page",
    "kinds": "report.parameters",
    "plots": "report.plots",
    "recap": "report.recap",
    "require": "base.errors:require",
    "words": "base.words",
    # For predictions
    "BREAKDOWN": "stats.metrics:BREAKDOWN",
    "NOT_RECORDED": "base.privacy:NOT_RECORDED",
    "cancer_probability": "stats.metrics:cancer_probability",
    "gaps": "report.gaps",
    "held_out_thresholds": "stats.thresholds:held_out_thresholds",
    "point_scores": "stats.metrics:point_scores",
    "release": "report.release",
    "stacked": "stats.bootstrap:stacked",
    # For dependence, failures and comparisons
    "comparison": "stats.comparison",
    "conditions": "data.conditions",
    "dependence": "models.dependence",
    "galleries": "report.galleries",
    "slices": "stats.slices",
    "thresholds_of": "report.thresholds:thresholds_of",
    # For records and the models that read them
    "association": "models.fields:association",
    "doubted_fields": "models.guard_fields:doubted_fields",
    "cross_fit": "models.cross_fitting:cross_fit",
    "guard_fields": "models.guard_fields:guard_fields",
    "hide": "models.fields:hide",
    "hide_at_random": "models.fields:hide_at_random",
    "image_scores": "models.cross_fitting:image_scores",
    "logistic": "models.reference:logistic",
    "lookup": "models.lookup:lookup",
    "pilot_fits": "models.pilot:pilot_fits",
    "usual_arms": "models.reference:usual_arms",
    # For the shortcut screen
    "beginnings": "models.lookup:beginnings",
    "covered_features": "vision.covered:covered_features",
    "default_blocks": "data.default_blocks:default_blocks",
    "photo_properties": "data.photo_properties:photo_properties",
    "read_within_class": "models.reading:read_within_class",
    # For photos
    "Tuning": "vision.training:Tuning",
    "caen": "vision.caen",
    "clusters": "load:clusters",
    "fit_token_fusion": "vision.token_fusion:fit_token_fusion",
    "image_features": "vision.features:image_features",
    "neighbours": "load:neighbours",
    "short_name": "vision.backbones:short_name",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return pkgutil.resolve_name(f"{__name__}.{_HOMES[name]}")


def __dir__() -> list[str]:
    return __all__


# timm's import of tqdm asks for notebook widgets, which nothing here uses.
warnings.filterwarnings("ignore", "IProgress not found")
