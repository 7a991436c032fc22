import re

from conftest import CHECKOUT, pick, results, run


def test_the_documented_model_runs_beside_ours(tmp_path, small):
    guide = (CHECKOUT / "docs" / "your-model.md").read_text()
    (tmp_path / "my_model.py").write_text(re.search(r"```python\n(.*?)```", guide, re.S)[1])
    notebooks = {
        "03_fusion_vs_image": {"pilot_draws": 2},
        "04_missingness_sweep": {"pilot_draws": 1, "masks": 1, "shuffles": 1, "levels": [0.0, 1.0]},
    }
    study = small(notebooks=notebooks, models={"forest": "my_model:build"}, folds=2)
    assert run(tmp_path, "reports", study) == 0
    assert (
        pick(results(tmp_path, "mine", "fusion"), model="forest", metric="macro_auroc")["low"] > 0.6
    )
    for name in ("missingness", "shortcut_test"):
        assert "forest" in set(results(tmp_path, "mine", name)["model"])
