"""Facts about the published data, which these tests know and the code does not."""

import pytest
from conftest import pick, results, run, select, write_study

from lesion_audit.base.errors import AuditError
from lesion_audit.data.photos import decode
from lesion_audit.data.study import external_study, load_study
from lesion_audit.load import load_cohort


@pytest.fixture(scope="module")
def pad(workspace, data):
    """Tables of PAD-UFES-20 with the quickest backbone."""
    notebooks = {
        "01_data_profile": None,
        "03_fusion_vs_image": {"pilot_draws": 5},
        "04_missingness_sweep": {"pilot_draws": 1, "masks": 1, "levels": [0.0, 0.5, 1.0]},
        "05_subgroup_breakdown": None,
    }
    quick = {
        "backbones": ["resnet18.a1_in1k"],
        "views": [{}],
        "resamples": 1000,
        "draws": 2,
        "notebooks": notebooks,
    }
    study = write_study(workspace / "pad.yaml", extends="pad-ufes-20", public=True, **quick)
    assert run(workspace, "reports", study, "--data", data) == 0
    return lambda name: results(workspace, "pad", name)


def test_pad_matches_its_published_counts(pad):
    assert (pad("counts")["found"] == pad("counts")["published"]).all()
    assert list(pad("duplicates")["found"][:3]) == [16, 32, 13]


def test_the_screen_surfaces_the_known_shortcuts(pad):
    screen = select(pad("shortcuts"), metric="cancer_auroc")
    assert pick(screen, signal="blank", column="questionnaire")["verdict"] == "shortcut"
    assert pick(screen, signal="unknown", column="grew")["verdict"] == "shortcut"
    assert list(select(screen, verdict="giveaway")["column"]) == ["biopsed"]
    assert list(pick(pad("missing"), where="questionnaire")[["images", "cancers"]].astype(int)) == [
        804,
        0,
    ]


def test_the_pilots_figures_are_reproduced(pad):
    means = pad("pilot_draws").groupby("model")["macro_f1"].mean()
    assert means.to_dict() == pytest.approx(
        {"image": 0.460, "fusion": 0.550, "metadata": 0.586}, abs=0.06
    )


def test_the_published_table_holds_the_pilots_figures_beside_our_first_draw(pad):
    line = pick(pad("published"), figure="the usual model, macro-F1")
    ours = pick(pad("pilot"), model="fusion", metric="macro_f1")["estimate"]
    assert float(line["published"]) == 0.550 and line["ours"].startswith(f"{ours:.3f} (")


def test_sex_not_recorded_is_judged_on_the_side_that_it_has(pad):
    rows = select(pad("release"), model="guarded_fusion", attribute="sex", group="not recorded")
    assert list(rows["metric"]) == ["cancer_specificity"] and rows["n_images"].item() == 804


def test_a_blank_questionnaire_fools_fusion_and_not_the_guard(pad):
    blank = select(pad("missingness"), scenario="questionnaire", metric="cancer_sensitivity")
    assert pick(blank, model="fusion")["high"] < 0.4
    assert pick(blank, model="guarded_fusion")["low"] > 0.75
    assert abs(pick(pad("shortcut_test"), model="guarded_fusion")["estimate"]) < 0.02


def test_dark_skin_cannot_pass_on_eleven_photos(pad):
    dark = select(pad("release"), group="V-VI", metric="cancer_sensitivity")
    assert dark["n_images"].between(1, 11).all() and dark["estimate"].notna().all()
    assert "passes" not in set(dark["verdict"])


def test_fitzpatrick17k_and_its_overlap_with_pad_have_their_known_sizes(workspace, data):
    unlinked = {"near_duplicates": None}  # which changes no count, and takes a pass over the photos
    study = write_study(workspace / "fitz.yaml", extends="fitzpatrick17k", cohort=unlinked)
    cohort = load_cohort(load_study(str(study), workspace, data))
    assert len(cohort) + len(cohort.without_photo) == 16_012
    external = load_cohort(external_study(load_study("pad-ufes-20", workspace, data)))
    assert (len(external), (external.subgroups["tone"] == "dark").sum()) == (1842, 157)


def test_published_photos_decode_like_their_reduced_copies(data):
    originals = sorted((data / "pad-ufes-20-originals").glob("*.png"))
    assert len(originals) == 6
    for original in originals:
        reduced = data / "pad-ufes-20" / "images" / f"{original.stem}.jpg"
        assert abs(decode(original)[0].astype(int) - decode(reduced)[0]).mean() < 4


def resaved(root, data, table):
    cohort = {"folder": ".", "table": table, "photos": None}
    study = write_study(root / "resaved.yaml", extends="pad-ufes-20", cohort=cohort)
    return load_cohort(load_study(str(study), root, data))


@pytest.mark.parametrize(
    "name", ["excel-booleans.csv", "index-and-extra-column.csv", "workbook.xlsx"]
)
def test_a_resaved_table_gives_the_same_cohort(tmp_path, data, name):
    clean, saved = (
        resaved(tmp_path, data, t) for t in ("pad-ufes-20/metadata.csv", f"resaved/{name}")
    )
    for frame in ("rows", "fields", "unknown", "subgroups"):
        assert getattr(saved, frame).equals(getattr(clean, frame))


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("semicolon-numbers-became-dates.csv", ["line 923", "01.lut"]),
        ("numbers-became-times.csv", ["92 cells", "line 69", "40.00.00", "36 cells"]),
    ],
)
def test_a_damaged_table_is_refused_with_the_place(tmp_path, data, name, named):
    with pytest.raises(AuditError) as refusal:
        resaved(tmp_path, data, f"resaved/{name}")
    assert all(part in str(refusal.value) for part in [name, "diameter_1", "diameter_2", *named])
