import re
import subprocess
import sys

import jupytext
import pytest

from lesion_audit.base.errors import AuditError
from lesion_audit.data.study import load_study
from lesion_audit.report import parameters
from lesion_audit.run.notebook_source import defaults, needs, sources, supported

ANNOTATED = """\
# %% [markdown] tags=["section-needs-photos"]
# # A title

# %%
from typing import Literal

from lesion_audit.report import parameters as kinds

# %% tags=["parameters"]
study = "demo"
prevalence: kinds.Share = 0.05
levels: kinds.Some[kinds.Fraction] = [0, 0.5, 1]
seeds: kinds.Count = 5
repeats: kinds.Whole = 0
blocks: kinds.Blocks = -1
networks: list[kinds.Backbone] = ["resnet18.a1_in1k"]
metric: kinds.Metric = "balanced_accuracy"
attribute: kinds.Subgroup = ""
groups: dict[str, kinds.Some[kinds.Field]] = {"habits": ["smoker"]}
crossings: list[kinds.Pair] = [["tone", "clinic"]]
steps: kinds.NotEmpty[dict[Literal["blur", "zoom"], list[kinds.Positive]]] = {"blur": [2]}
plain = 0.5
switch = True

# %%
print(prevalence)
"""
SECTIONS = """\
# %% [markdown] tags=["section-needs-photos"]
# # title
# %%
imports
# %% tags=["parameters"]
parameters
# %%
opening
# %% [markdown] tags=["section-needs-fields"]
# ## records
# %% [markdown] tags=["section-needs-tone"]
# ### tones
# %%
# a comment is no heading
of_tones
# %% [markdown]
# ### more
# %%
of_records
# %% [markdown]
# ## last
# %% tags=["needs-external"]
elsewhere
# %%
closing
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "notebooks").mkdir()
    (path := tmp_path / "notebooks/mine.py").write_text(ANNOTATED)
    return path


@pytest.fixture
def spec(tmp_path):
    return load_study("demo", tmp_path).spec


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("prevalence", 5, "prevalence must be between 0 and 1, not 5. For 5%, write 0.05."),
        ("prevalence", 0, "between 0 and 1, not 0."),
        ("prevalence", "5%", "between 0 and 1, not '5%'."),
        ("prevalence", float("nan"), "between 0 and 1, not nan."),
        ("levels", [], "levels must not be empty."),
        ("levels", [0, 30], "levels[1] must be from 0 to 1, not 30. For 30%, write 0.3."),
        ("levels", 0.3, "levels must be a list, not 0.3."),
        ("seeds", 0, "1 or more, not 0."),
        ("seeds", True, "1 or more, not True."),
        ("seeds", 2.5, "a whole number"),
        ("repeats", -1, "0 or more"),
        ("blocks", -2, "-1 or more"),
        ("networks", [18], "must name a timm model"),
        ("metric", "recall", "a metric of the whole table, not 'recall'"),
        ("attribute", "tonne", "Did you mean 'tone'?"),
        ("groups", {"habits": ["smoke"]}, "Did you mean 'smoker'?"),
        ("crossings", ["tone", "clinic"], "two different subgroups in a list, not 'tone'"),
        ("crossings", [["tone", ""]], "one of cohort.subgroups, not ''"),
        ("steps", {}, "steps must not be empty."),
        ("steps", {"blurr": [1]}, "must be 'blur' or 'zoom', not 'blurr'."),
        ("steps", {"zoom": [0]}, "steps['zoom'][0] must be a number above 0, not 0."),
        ("plain", "half", "plain must be a number, not 'half'."),
        ("switch", "no", "switch must be true or false"),
    ],
)
def test_a_value_of_the_wrong_kind_is_refused_in_plain_words(source, spec, name, value, message):
    with pytest.raises(AuditError, match=re.escape(message)):
        parameters.check(source, {name: value}, spec)


def test_good_values_pass_among_a_notebooks_other_names(source, spec):
    values = defaults(source) | {"plain": 1, "attribute": "tone", "cohort": object()}
    assert parameters.backbones(source, values, spec) == ["resnet18.a1_in1k"]


def test_a_study_file_is_checked_unless_the_notebook_is_left_out(tmp_path, source):
    text = "extends: demo\nnotebooks: {mine: {attribute: ward}}\n"
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(AuditError, match=r"s.yaml: notebooks.mine: attribute must name"):
        sources(load_study("s.yaml", tmp_path))
    (tmp_path / "s.yaml").write_text(text + "cohort: {photos: null}")
    assert list(sources(load_study("s.yaml", tmp_path))) == ["mine", "summary"]


def test_a_mistyped_kind_is_named(source):
    source.write_text(ANNOTATED.replace("kinds.Share", "kinds.Shar"))
    with pytest.raises(AuditError, match=r"kinds\.Shar is not a kind"):
        defaults(source)


def test_papermill_sets_an_annotated_parameter_without_a_warning(source):
    jupytext.write(jupytext.read(source), source.with_suffix(".ipynb"))
    script = (
        "import papermill, lesion_audit.run.notebook_source\n"
        "done = papermill.execute_notebook('mine.ipynb', None, {'prevalence': 0.25},"
        " kernel_name='python3', language='python', prepare_only=True)\n"
        "for cell in done.cells[1:]: exec(cell.source)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=source.parent, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("0.25\n", "")


@pytest.mark.parametrize(
    ("supports", "kept"),
    [
        ("fields tone external", "none.*"),
        ("photos tone", "opening none.* last none.* closing"),
        ("photos fields external", "opening records none.* more of_records last elsewhere closing"),
        (
            "photos fields tone",
            "opening records tones of_tones more of_records last none.* closing",
        ),
    ],
)
def test_a_heading_states_the_needs_of_its_section(supports, kept):
    cells = jupytext.reads(SECTIONS, "py:percent").cells
    last_words = [cell.source.split()[-1] for cell in supported(cells, set(supports.split()))]
    assert last_words == ["title", "imports", "parameters", *kept.split()]


def test_needs_sees_both_kinds_of_tag(source):
    source.write_text(SECTIONS.replace("section-needs-tone", "other"))
    assert [what for what in ("photos", "tone", "external") if needs(source, what)] == [
        "photos",
        "external",
    ]
