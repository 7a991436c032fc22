import pytest
from conftest import CHECKOUT, run

from lesion_audit.data.study import load_study
from lesion_audit.run.notebook_source import sources


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cohort: {lable: x}", "Did you mean 'label'?"),
        ("sead: 1", "Did you mean 'seed'?"),
        ("notebooks: {01_data_profil: }", "Did you mean '01_data_profile'?"),
        ("notebooks: {03_fusion_vs_image: {pilot_draw: 3}}", "Did you mean 'pilot_draws'?"),
        ("notebooks: {03_fusion_vs_image: {pilot_draws: many}}", "must be a whole number"),
        ("cohort: {fields: {patient: category}}", "'patient' is an id"),
        ("cohort: {fields: {biopsied: boolean}}", "follows from the diagnosis"),
        ("cohort: {blocks: {form: [smoke]}}", "Did you mean 'smoker'?"),
        ("audited: guarded_fusoin", "Did you mean 'guarded_fusion'?"),
        ("weights: {resnet18.a1_in1k: gone.pth}", "no weights file"),
        ("external: {study: dmeo}", "Did you mean 'demo'?"),
        ("external: {cohort: {malignant: melanomma}}", "maps none of the cancers"),
        ("seed: 1\nseed: 2", "duplicate key"),
    ],
)
def test_a_bad_study_file_is_refused_before_any_work(tmp_path, capsys, text, message):
    (tmp_path / "bad.yaml").write_text(f"extends: demo\n{text}")
    assert run(tmp_path, "reports", "bad.yaml") == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "build").exists()


def test_yaml_reads_as_it_looks(tmp_path):
    text = (
        "extends: demo\ncohort: {unknown: [NO, 9]}\nnotebooks: "
        "{04_missingness_sweep: {shortcut_limit: 1e-3}}"
    )
    (tmp_path / "s.yaml").write_text(text)
    spec = load_study("s.yaml", tmp_path).spec
    assert spec.cohort.unknown == ["NO", "9"]
    assert spec.notebooks == {
        "04_missingness_sweep": {
            "pilot_draws": 2,
            "masks": 2,
            "shuffles": 2,
            "shortcut_limit": 0.001,
        }
    }


@pytest.mark.parametrize("file", sorted(CHECKOUT.glob("params/*.yaml")), ids=lambda file: file.stem)
def test_every_shipped_study_is_valid(tmp_path, file):
    assert list(sources(load_study(file.stem, tmp_path)))[-1] == "summary"


def test_a_named_study_without_data_is_an_error_and_not_the_demo(tmp_path, capsys):
    assert run(tmp_path, "reports", "pad-ufes-20") == 1
    assert "make data" in capsys.readouterr().err
    assert not (tmp_path / "reports").exists()
