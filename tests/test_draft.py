"""What `new` makes an input, a subgroup or the patient's id."""

import numpy as np
import pandas as pd
import pytest
from conftest import run

from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort

NEW = "new s.yaml --table cohort.csv --label diagnosis --malignant carcinoma,melanoma"
ROWS = 240


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table(rng):
    classes = ["carcinoma", "melanoma", "nevus", "keratosis"]
    return pd.DataFrame({"diagnosis": rng.choice(classes, ROWS)})


@pytest.fixture
def draft(tmp_path):
    def cohort_spec(table, *options):
        table.to_csv(tmp_path / "cohort.csv", index=False)
        assert run(tmp_path, *NEW.split(), *options) == 0
        return load_study("s.yaml", tmp_path).spec.cohort

    return cohort_spec


def test_only_what_is_plainly_known_before_diagnosis_is_an_input(table, rng, draft, tmp_path):
    number, body, flag = range(2, 90), ["upper back", "head/neck", "leg"], ["yes", "no"]
    inputs = {
        **dict.fromkeys(["age_approx", "Age (years)", "idade", "clin_size_long_diam_mm"], number),
        **dict.fromkeys(["length_(mm)", "diameter_1", "lesionSize"], number),
        **dict.fromkeys(["anatom_site_general", "localization", "location"], body),
        **dict.fromkeys(["itch", "has_pain", "Bleeding"], flag),
        "sex_at_birth": ["F", "M"],
    }
    others = {
        **dict.fromkeys(["age_at_death", "excision_size", "excision_size_mm", "width"], number),
        **dict.fromkeys(["mel_thick_mm", "tfrecord", "year", "file_size", "doctor_age"], number),
        **dict.fromkeys(["melanocytic", "symptoms_after_surgery", "bleeding_at_biopsy"], flag),
        **dict.fromkeys(["site", "region"], ("Memorial", "St Mary", "Northern")),
        "biopsy_site": body,
        "doctor_gender": ["F", "M"],
        "management": ["excision", "follow up"],
    }
    spec = draft(table.assign(**{n: rng.choice(v, ROWS) for n, v in (inputs | others).items()}))
    assert list(spec.fields) == list(inputs)
    assert list(spec.subgroups) == ["age_approx", "Age (years)", "idade", "sex_at_birth"]
    assert spec.patient_id is None
    text = (tmp_path / "s.yaml").read_text()
    assert all(f"    # {name}: " in text for name in others)


def test_a_plain_name_is_left_out_if_its_values_or_blanks_tell(table, rng, draft, capsys):
    cancer = table["diagnosis"].isin(["carcinoma", "melanoma"])
    size = pd.Series(rng.integers(2, 30, ROWS))
    table["diameter_1"] = size.where((table["diagnosis"] == "melanoma") & (table.index % 2 == 0))
    table["diameter_2"] = size.where(cancer & (table.index % 3 == 0))
    table["diameter_3"] = size + 40 * cancer
    table["diameter_4"] = size.where(cancer | (table.index % 25 == 0))
    table["diameter_5"] = size.where(table.index % 3 == 0)
    assert list(draft(table).fields) == ["diameter_5"]
    said = capsys.readouterr().out
    assert "diameter_1, because it is filled in for one kind of diagnosis only" in said
    assert "diameter_3, because it gives the label away" in said


def test_fields_names_more_inputs_and_tick_boxes_are_read_as_no(table, rng, draft, tmp_path):
    table["smokes, ever"] = rng.choice(["yes", "no"], ROWS)
    table["outdoors"] = table["itching"] = np.resize(["YES", "", ""], ROWS)
    spec = draft(table, "--fields", "smokes, ever,outdoors")
    assert spec.fields == dict.fromkeys(["smokes, ever", "outdoors", "itching"], "boolean")
    cohort = load_cohort(load_study("s.yaml", tmp_path))
    assert cohort.complete.all()
    assert sorted(cohort.fields["outdoors"].value_counts()) == [80, 160]


@pytest.mark.parametrize(
    ("name", "message"),
    [("smoke", "Did you mean 'smoker'?"), ("patient", "is an id"), ("diagnosis", "not a field")],
)
def test_fields_refuses_what_cannot_be_an_input(table, tmp_path, capsys, name, message):
    table.assign(smoker="no", patient=table.index).to_csv(tmp_path / "cohort.csv", index=False)
    assert run(tmp_path, *NEW.split(), "--fields", name) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "s.yaml").exists()


@pytest.mark.parametrize(
    "steady",
    [{"midas_gender": ["female", "male"]}, {"pohlaví": ["M", "Ž"]}, {"věk": range(20, 90)}],
)
def test_a_column_within_which_sex_or_age_stays_is_the_patient(table, rng, draft, tmp_path, steady):
    patient = rng.integers(40, size=ROWS)
    table["midas_jméno"] = [f"Novák {chr(65 + n // 26)}{chr(65 + n % 26)}" for n in patient]
    table["midas_léze"] = [f"{n}-{rng.integers(2)}" for n in patient]  # finer, so it would leak
    table["midas_den"] = rng.integers(1, 31, ROWS)
    table = table.assign(**{n: rng.choice(values, 40)[patient] for n, values in steady.items()})
    spec = draft(table)
    assert spec.patient_id == "midas_jméno"
    assert set(spec.fields) == set(spec.subgroups) == {"midas_gender"} & set(steady)
    assert "Novák" not in (tmp_path / "s.yaml").read_text("utf-8")


def test_the_patient_is_found_beside_lesions_numbered_within_patients(table, rng, draft):
    table["folder"], table["lesion_id"] = np.divmod(table.index, 3)
    table["sex"] = rng.choice(["F", "M"], ROWS)[table["folder"]]
    assert draft(table).patient_id == "folder"


def test_a_column_that_only_repeats_is_pointed_out(table, draft, capsys):
    assert draft(table.assign(kort=[f"K{n // 3}" for n in table.index])).patient_id is None
    said = capsys.readouterr().out
    assert "'kort' may be the patient id: it repeats (240 rows, 80 values)" in said


def test_a_size_that_a_spreadsheet_made_dates_is_refused(table, draft, tmp_path, capsys):
    spec = draft(table.assign(diameter=np.resize(["02. Mai", "3", "4", "01. Jun"], ROWS)))
    assert spec.fields == {"diameter": "number"}
    assert run(tmp_path, "check", "s.yaml") == 1
    assert "02. Mai" in capsys.readouterr().err


def test_the_draft_reads_gaps_and_passes_the_check(tmp_path, small, capsys):
    table = pd.read_csv(tmp_path / "cohort.csv")
    table["continent"] = np.resize(["NA", "EU", "AF"], len(table))
    table.to_csv(tmp_path / "cohort.csv", index=False, na_rep="NA")
    assert run(tmp_path, *NEW.split(), "--image-id", "image", "--fields", "skin_type") == 0
    spec = load_study("s.yaml", tmp_path).spec.cohort
    assert spec.fields == {
        "age": "number",
        "sex": "category",
        "site": "category",
        "bleeds": "boolean",
        "grew": "boolean",
        "diameter": "number",
        "skin_type": "category",
    }
    assert (spec.patient_id, spec.unknown) == ("patient", ["UNK"])
    assert spec.recode == {name: {"NA": ""} for name in ("smoker", "family_history", "diameter")}
    assert "tone" not in spec.subgroups
    assert run(tmp_path, "check", "s.yaml") == 0
    assert "melanoma: " in (said := capsys.readouterr().out) and ", not cancer" in said


def test_new_and_init_overwrite_nothing(tmp_path, small):
    (tmp_path / "notebooks").mkdir()
    mine = [tmp_path / "s.yaml", tmp_path / "notebooks/summary.py"]
    for file in mine:
        file.write_text("mine")
    assert run(tmp_path, *NEW.split()) == 1
    assert run(tmp_path, "init", ".") == 0
    assert [file.read_text() for file in mine] == ["mine", "mine"]
    assert not (tmp_path / "notebooks/summary.ipynb").exists()
    assert (tmp_path / "notebooks/01_data_profile.ipynb").exists()
    assert (tmp_path / "params/demo.yaml").exists()
