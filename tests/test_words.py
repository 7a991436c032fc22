"""Names and numbers as they read on a page."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import run

from lesion_audit.base import words
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort
from lesion_audit.report import gaps, names, show
from lesion_audit.stats.estimate import Estimate
from lesion_audit.stats.estimate_table import Estimates


@pytest.fixture(autouse=True)
def no_names():
    words.use_names({}, {})
    yield
    words.use_names({}, {})


@pytest.mark.parametrize(
    ("value", "limits", "text"),
    [
        (-0.11, (-0.14, -0.09), "11 (9 to 14)"),
        (-0.04, (-0.09, 0), "−4 (−9 to +0)"),
        (0.2, (-0.003, 0.4), "+20.0 (−0.3 to +40.0)"),
    ],
)
def test_a_difference_loses_its_sign_only_where_that_is_shown(value, limits, text):
    assert words.per_100(replace(Estimate(value, np.zeros(9)), bounds=limits)) == text


def test_a_value_that_holds_the_word_and_stays_whole():
    assert words.conditions(["site = head and neck", "age ≥ 70"]) == (
        "site (head and neck) and age 70 or more"
    )
    assert words.conditions(["fever = no", "rash = yes", "photo contrast < 17"]) == (
        "rash and low photo contrast (under 17) and no fever"
    )


def test_a_value_spelled_like_a_class_keeps_its_own_meaning(tmp_path, small):
    study = small(cohort={"photos": None}, names={"male": "malignant", "nevus": "mole"})
    cohort = load_cohort(load_study(str(study), tmp_path))
    names.use(cohort.study.spec, cohort)
    shown = show.as_text(pd.DataFrame({"sex": ["male"], "class": ["nevus"]}))
    assert list(shown.iloc[0]) == ["male", "mole"]


def test_a_group_that_trails_only_in_naming_its_cancers_is_on_the_front_page(tmp_path):
    label = np.tile(["mel", "bcc", "nv"], 200)
    tone = np.repeat(["light", "dark"], 300)
    swapped = pd.Series(label).replace({"mel": "bcc", "bcc": "mel"})
    table = pd.DataFrame({"dx": label, "tone": tone, "call": swapped.where(tone == "dark", label)})
    table.to_csv(tmp_path / "p.csv", index=False)
    command = "audit p.csv --label dx --malignant mel,bcc --predicted call --by tone"
    assert run(tmp_path, *command.split()) == 0
    page = (tmp_path / "reports/p/index.html").read_text("utf-8")
    assert "does worse for tone dark in accuracy" in page and "no group by" not in page


def test_a_group_below_the_minimum_is_on_the_front_page_though_it_does_not_trail(tmp_path):
    found = {"light": 80, "medium": 80, "dark": 69}  # of 100 cancers
    rows = [
        {"tone": tone, "dx": dx, "call": dx if n < found[tone] else "nv"}
        for tone in found
        for dx in ("mel", "nv")
        for n in range(100)
    ]
    pd.DataFrame(rows).assign(same=lambda t: t["call"]).to_csv(tmp_path / "p.csv", index=False)
    command = "audit p.csv --label dx --malignant mel --predicted call same --by tone"
    assert run(tmp_path, *command.split()) == 0
    page = (tmp_path / "reports/p/index.html").read_text("utf-8")
    assert "“call” model misses too many cancers for tone dark." in page
    assert "makes the same calls here as the “call” model" in page


@pytest.mark.parametrize(
    ("before", "in_light", "in_dark", "text"),
    [
        (-0.2, 0.0, 0.01, "is not shown to change the gap between tone dark and tone light"),
        (-0.2, 0.0, -0.2, "widened the gap between tone dark and tone light"),
        (0.0, 0.2, 0.0, "opened a gap between tone dark and tone light"),
        (-0.2, -0.2, 0.0, "closed the gap by doing worse on tone light"),
        (-0.2, 0.0, 0.1, "narrowed the gap by finding more cancers on tone dark"),
        (-0.2, 0.0, 0.3, "reversed the gap by finding more cancers on tone dark"),
    ],
)
def test_what_became_of_a_gap_says_which_tone_moved(before, in_light, in_dark, text):
    def about(value, **keys):
        return Estimate(value, np.zeros(9), bounds=(value - 0.03, value + 0.03), keys=keys)

    moves = {"light": in_light, "dark": in_dark, "gap": in_dark - in_light}
    moves = Estimates([about(move, tone=tone) for tone, move in moves.items()], ["tone"])
    after = about(before + in_dark - in_light)
    assert gaps.outcome(about(before), after, moves, "light", "dark") == text
