import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from ruamel.yaml import YAML

from lesion_audit.data import demo
from lesion_audit.data.study import load_study
from lesion_audit.load import load_cohort
from lesion_audit.run.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

CHECKOUT = Path(__file__).parents[1]
COMMAND = shutil.which("lesion-audit", path=Path(sys.executable).parent)
SLOW = ["demo", "test_real_data", "test_own_cohort", "test_training", "test_dependence"]
SLOW += ["test_runner", "test_randomization", "test_missingness", "test_trained"]


def pytest_configure(config):
    # xdist would leave files of few tests to the end, and those are the slow ones.
    config.option.loadscopereorder = False


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes each file, and all that need the built demo, so nothing is built twice.

    The slow go first, so that the workers finish together.
    """

    def group(item):
        return "demo" if "built" in item.fixturenames else item.path.stem

    for item in items:
        item.add_marker(pytest.mark.xdist_group(group(item)))
    items.sort(key=lambda item: SLOW.index(group(item)) if group(item) in SLOW else len(SLOW))


def run(root, *arguments):
    """The command, in this process, from the folder `root`."""
    with contextlib.chdir(root):
        return main([str(argument) for argument in arguments])


def spawn(root, *arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([COMMAND, *map(str, arguments)], cwd=root, **pipes, **options)


def write_study(path, **content):
    YAML().dump(content, path)
    return path


def results(root, study, name):
    path = root / "reports" / study / "tables" / f"{name}.csv"
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def select(table, **wanted):
    """The rows with these keys, of which there must be some, or a test could pass on none."""
    for key, value in wanted.items():
        table = table[
            table[key.removesuffix("_")].isin(value if isinstance(value, list) else [value])
        ]
    assert len(table), f"no row has {wanted}"
    return table


def pick(table, **wanted):
    rows = select(table, **wanted)
    assert len(rows) == 1, f"{len(rows)} rows have {wanted}"
    return rows.iloc[0]


def random_predictions(rng, patients=60, classes="abc", decimals=1, skill=1.0):
    """Several images a patient, with scores rounded so that they tie."""
    patient = np.repeat(np.arange(patients), rng.integers(1, 4, patients))
    label = rng.integers(len(classes), size=len(patient))
    odds = np.exp(rng.normal(size=(len(label), len(classes))) + skill * np.eye(len(classes))[label])
    p = (odds / odds.sum(axis=1, keepdims=True)).round(decimals)
    names = np.array(list(classes))
    table = pd.DataFrame(p, columns=[f"p_{name}" for name in classes])
    ids = {"image_id": np.arange(len(label)), "patient_id": patient}
    return table.assign(**ids, label=names[label], predicted=names[p.argmax(axis=1)])


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("DATA")
    if not folder:
        pytest.skip("needs the real data: make test DATA=<folder>")
    assert Path(folder).is_dir(), f"DATA={folder} is not a folder"
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """One root for the slow tests, so that they share a cache."""
    return tmp_path_factory.mktemp("clínica a")


@pytest.fixture(scope="session")
def demo_cohort(workspace):
    return load_cohort(load_study("demo", workspace))


@pytest.fixture(scope="session")
def built(workspace):
    """The root, once every notebook has run on the demo."""
    assert run(workspace, "reports", "demo") == 0
    return workspace


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    demo.write(folder, patients=150)
    return folder


@pytest.fixture
def shared_cache(tmp_path, tmp_path_factory):
    """For a test that needs the small cohort's features, but not to see them computed."""
    (cache := tmp_path_factory.getbasetemp() / "shared cache").mkdir(exist_ok=True)
    (tmp_path / "build").mkdir()
    (tmp_path / "build/cache").symlink_to(cache)


@pytest.fixture
def small(tmp_path, small_data):
    """Writes a study of a small copy of the demo, as a user's own cohort, with these changes."""
    shutil.copytree(small_data, tmp_path, dirs_exist_ok=True)

    def study(name="mine", cohort=(), **changes):
        content = {"extends": "demo", "synthetic": False, "share_images": False, "resamples": 300}
        content |= {"notebooks": {"01_data_profile": {"cover_lesion": False}}} | changes
        return write_study(
            tmp_path / f"{name}.yaml", **content, **({"cohort": cohort} if cohort else {})
        )

    return study
