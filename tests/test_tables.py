"""Tables as people save them give the same cohort, or a refusal that names the place."""

import re
import tracemalloc

import pandas as pd
import pytest
from conftest import write_study
from openpyxl import Workbook
from ruamel.yaml import YAML

from lesion_audit.base.errors import AuditError
from lesion_audit.data.study import load_study
from lesion_audit.data.table_files import MOST_ROWS, read_csv, write_csv
from lesion_audit.load import load_cohort

CLEAN = """id,patient,dx,size,itch,tone,site
001,07,mel,3.5,True,1,arm
002,07,nv,12,False,2,NA
003,7,nv,,UNK,,leg
004,9,mel,4.25,,6,arm
005,10,nv,8,False,2,None
"""
FIELDS = {"size": "number", "itch": "boolean", "tone": "category", "site": "category"}


@pytest.fixture
def load(tmp_path):
    def cohort(text=None, table="t.csv", **changes):
        if text is not None:
            (tmp_path / table).write_bytes(text if isinstance(text, bytes) else text.encode())
        block = {
            "table": table,
            "image_id": "id",
            "patient_id": "patient",
            "label": "dx",
            "malignant": ["mel"],
        }
        block |= {
            "fields": FIELDS,
            "unknown": ["UNK"],
            "classes": {"mel": "m", "nv": "n"},
        } | changes
        study = write_study(tmp_path / "s.yaml", title="t", notebooks={}, cohort=block)
        return load_cohort(load_study(str(study), tmp_path))

    return cohort


def test_zeros_and_words_that_look_missing_survive(load):
    cohort = load(CLEAN)
    assert list(cohort.rows["patient_id"]) == ["07", "07", "7", "9", "10"]
    assert list(cohort.fields["site"]) == ["arm", "NA", "leg", "arm", "None"]
    assert cohort.blank.sum().to_dict() == {"size": 1, "itch": 1, "tone": 1, "site": 0}
    assert cohort.unknown.sum().sum() == 1


VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "yes and 0": CLEAN.replace("True", "yes").replace("False", "0"),
    "3.0": CLEAN.replace(",2,", ",2.0,").replace(",12,", ",12.0,"),
    "case and spaces": CLEAN.replace("mel,4", " MEL ,4")
    .replace("UNK", "unk")
    .replace("dx,", " DX ,"),
    "index": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "title and empty rows": "Lesions, 2026\n,,,,,,\n" + CLEAN.replace("\n003", "\n\n,,,,,,\n003"),
    "reversed": "\n".join(CLEAN.splitlines()[:1] + CLEAN.splitlines()[:0:-1]),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_same_cohort(load, name):
    assert load(VARIANTS[name]).digest == load(CLEAN).digest


def test_a_workbook_gives_the_same_cohort(load, tmp_path):
    clean = load(CLEAN)
    table = pd.read_csv(
        tmp_path / "t.csv", dtype={"id": str, "patient": str}, keep_default_na=False, na_values=[""]
    )
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"note": ["read me"]}).to_excel(book, sheet_name="About")
        table.to_excel(book, sheet_name="Data", startrow=2)
    assert load(table="t.xlsx").digest == clean.digest


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("4.25", "4-Feb", ["t.csv", "'size'", "line 5", "4-Feb"]),
        ("4.25", '"4,250"', ["comma", "line 5"]),
        ("4.25", "NA", ["cohort.recode", "line 5"]),
        ("True", "often", ["'itch'", "line 2", "often"]),
        (",6,", ",01. Mai,", ["'tone'", "dates", "line 5"]),
        (",6,", ",02.lut,", ["'tone'", "dates", "line 5"]),
        ("4.25", '"1,204.25"', ["thousands", "line 5"]),
        ("4.25", "4%", ["no % among percentages"]),
        ("4.25", "1e999", ["too large", "line 5"]),
        ("004", "001.JPG", ["more than once", "line 5"]),
        ("leg", "#N/A", ["error code", "line 4"]),
        ("004", "001", ["more than once", "line 5"]),
        (",9,", ",,", ["'patient'", "line 5"]),
        (",9,", ",1.23E+11,", ["rounded"]),
        ("9,mel", "9,mle", ["cohort.classes", "mle"]),
        (",6,arm", "", ["line 5", "5 cells under 7"]),
        ("6,arm", "6,arm,left", ["line 5", "8 cells"]),
        ("leg", '"leg', ["quote"]),
        ("site", "size", ["more than one column"]),
    ],
)
def test_damage_is_refused_and_never_becomes_a_blank(load, old, new, named):
    with pytest.raises(AuditError) as refusal:
        load(CLEAN.replace(old, new))
    assert all(part in str(refusal.value) for part in named), refusal.value


def test_every_faulty_column_is_named_at_once(load):
    with pytest.raises(AuditError, match=r"(?s)'size'.*'itch'"):
        load(CLEAN.replace("4.25", "x").replace("True", "y?"))


@pytest.mark.parametrize(("encoding", "separator"), [("cp1252", ";"), ("utf-16", "\t")])
def test_excels_plain_csv_and_unicode_text_are_read(load, encoding, separator):
    text = CLEAN.replace("leg", "pé – são").replace(",", separator).replace("\n", "\r\n")
    assert load(text.encode(encoding)).fields["site"][2] == "pé – são"


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("t.xls", b"\xd0\xcf\x11\xe0" + bytes(500), r"\.xls file, which is not read"),
        ("t.xlsx", b"\xd0\xcf\x11\xe0" + bytes(500), "password-protected"),
        ("t.parquet", b"PAR1\x15\x04", r"\.parquet file, which is not read"),
        ("t.ods", b"PK\x03\x04", r"\.ods file, which is not read"),
        ("t.xlsx", b"PK\x03\x04 cut short", "not a readable workbook"),
    ],
)
def test_another_format_is_refused_by_name(load, name, content, told):
    with pytest.raises(AuditError, match=told):
        load(content, table=name)


def test_too_many_rows_are_refused_before_they_are_held(load):
    text = b"id,dx\n" + b"1,a\n" * (MOST_ROWS + 1)
    tracemalloc.start()
    with pytest.raises(AuditError, match="2,000,000"):
        load(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(text)


def test_a_formatted_cell_in_the_last_row_is_passed_over(load, tmp_path):
    book = Workbook()
    for line in CLEAN.splitlines():
        book.active.append(line.split(","))
    book.active["XFD1048576"].number_format = "0.00"
    book.save(tmp_path / "t.xlsx")
    assert load(table="t.xlsx").digest == load(CLEAN).digest


def test_one_file_name_in_two_folders_is_two_images(load):
    cohort = load(CLEAN.replace("001", "A/1.jpg").replace("002", "B/1.jpg"))
    assert {"A/1.jpg", "B/1.jpg"} < set(cohort.rows["image_id"])


def test_a_selection_never_reads_as_all_false(load):
    text = CLEAN.replace("True", "sim").replace("False", "não")
    with pytest.raises(AuditError, match="not yes or no, but não, sim"):
        load(text, fields={}, biopsied={"column": "itch"})
    with pytest.raises(AuditError, match="Did you mean 'sim'"):
        load(text, fields={}, biopsied={"column": "itch", "values": "simm"})
    with pytest.raises(AuditError, match=r'cohort.recode: {"itch": {"UNK"'):
        load(CLEAN, fields={}, unknown=[], biopsied={"column": "itch"})
    for table, values in [(text, {"values": "sim"}), (CLEAN, {})]:  # CLEAN has an UNK among them
        rows = load(table, fields={}, biopsied={"column": "itch"} | values).rows
        assert list(rows["biopsied"]) == [True, False, False, False, False]


def test_a_study_file_can_take_the_advice_as_it_is_printed(load):
    text = CLEAN.replace("4.25", "n.a.").replace(",10,", ",-1,")
    with pytest.raises(AuditError) as refusal:
        load(text)
    advised = [re.search(r"`cohort\.(.*?)`", line)[1] for line in str(refusal.value).splitlines()]
    cohort = load(text, **YAML(typ="safe").load("\n".join(advised)))
    assert list(cohort.rows["patient_id"]) == ["07", "07", "7", "9"]
    assert list(cohort.blank["size"]) == [False, False, True, True]


def test_one_hot_labels_in_a_second_table(load, tmp_path):
    marks = "file,mel,nv\n005.jpg,0,1\n004.jpg,1.0,0.0\n003.jpg,0,1\n002.jpg,0,1\n001.jpg,1,0\n"
    (tmp_path / "truth.csv").write_text(marks)
    second = {"label": ["mel", "nv"], "join": [{"table": "truth.csv", "key": "file", "on": "id"}]}
    assert load(CLEAN, **second).rows.equals(load(CLEAN).rows)
    for damaged, message in [
        (marks.replace("003.jpg,0,1\n", ""), "no match in truth.csv .*line 4"),
        (marks.replace("003.jpg,0", "003.jpg,1"), "truth.csv.*several labels .*line 4"),
        (marks + "001.jpg,0,1\n", "truth.csv, line 7"),
    ]:
        (tmp_path / "truth.csv").write_text(damaged)
        with pytest.raises(AuditError, match=message):
            load(CLEAN, **second)


def test_filtered_rows_are_counted_and_need_not_be_readable(load):
    cohort = load(
        CLEAN.replace("8,False", "x,False"), where={"tone": [1, 2]}, exclude={"site": "None"}
    )
    assert len(cohort) == 2
    assert cohort.excluded["reason"].value_counts().to_dict() == {
        "tone is not 1, 2": 2,
        "site is None": 1,
    }


def test_formulas_are_defused_and_read_back(tmp_path):
    table = pd.DataFrame({"=label": ["=1+1", "-x", "'quoted", "007"], "value": [-1.5, 2, 3, 4]})
    write_csv(table, tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines()[:2] == ["'=label,value", "'=1+1,-1.5"]
    assert read_csv(tmp_path / "t.csv", []).to_dict() == table.to_dict()


def test_two_stray_quotes_do_not_swallow_the_rows_between(load):
    with pytest.raises(AuditError, match="line 3: a quote"):
        load(CLEAN.replace(",NA", ',"NA').replace("6,arm", '6,"arm'))


def test_a_join_keeps_ids_with_slashes_apart(load, tmp_path):
    (tmp_path / "more.csv").write_text("patient,age\nA/7,50\n")
    text = CLEAN.replace(",07,", ",A/7,").replace(",7,", ",B/7,")
    with pytest.raises(AuditError, match=r"no match .*'B/7'"):
        load(text, join=[{"table": "more.csv", "key": "patient"}])


def test_an_excluded_patient_is_not_named(load):
    text = CLEAN + "".join(f"1{n},P{n},nv,1,False,1,arm\n" for n in range(9))
    assert "P3" not in load(text, exclude={"patient": "P3"}).excluded["reason"].item()


def test_merged_cells_are_filled_and_uncalculated_formulas_refused(load, tmp_path):
    book = Workbook()
    for line in CLEAN.splitlines():
        book.active.append(line.split(","))
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "t.xlsx")
    assert load(table="t.xlsx").digest == load(CLEAN).digest
    book.active["D5"] = "=2+2"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(AuditError, match=r"'size'.*line 5"):
        load(table="t.xlsx")


def test_an_exclusion_that_matches_nobody_is_refused(load):
    with pytest.raises(AuditError, match="no row has patient = 009"):
        load(CLEAN, exclude={"patient": ["10", "009"]})


def test_a_photo_with_no_lesion_id_is_its_own_lesion(load):
    cohort = load(CLEAN.replace(",6,arm", ",,arm"), patient_id=None, lesion_id="tone", fields={})
    assert list(cohort.rows["group"]) == [0, 1, 2, 3, 1]


def test_yes_and_true_are_one_subgroup(load):
    cohort = load(CLEAN.replace("8,False", "8,no"), subgroups={"itch": {"column": "itch"}})
    coded = CLEAN.replace("arm", "F").replace("leg", "N").replace("NA", "T").replace("None", "T")
    assert load(coded, subgroups={"site": {"column": "site"}}).subgroups["site"].nunique() == 3
    assert cohort.subgroups["itch"].value_counts().to_dict() == {
        "False": 2,
        "not recorded": 2,
        "True": 1,
    }


def test_an_excluded_name_in_a_small_table_is_not_published(load):
    text = CLEAN + "".join(f"1{n},P{n},nv,1,False,1,Name{n}\n" for n in range(5))
    assert "Name3" not in load(text, exclude={"site": "Name3"}).excluded["reason"].item()
