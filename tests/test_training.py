import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from conftest import results, run

from lesion_audit.data import demo
from lesion_audit.vision import describing, features, tail, tasks
from lesion_audit.vision.caen import balanced_rows, fit_caen
from lesion_audit.vision.networks import Caen, TokenFusion
from lesion_audit.vision.saliency import Explainer
from lesion_audit.vision.training import Job, Pictures, Schedule, Trained, train

RESNET = "resnet18.a1_in1k"
CAEN = {"caen": (True, True)}


@pytest.fixture
def job(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 200, p=[0.6, 0.3, 0.1])
    tokens = (rng.normal(size=(200, 4, 16)) + 0.4 * np.eye(16)[labels][:, None]).astype(np.float16)
    codes = rng.integers(3, size=(2, 3, 200, 2))
    codes[:, 0, :, 0] = labels
    head = TokenFusion([5, 6], 3, 16, [3, 3], 3)
    rows = np.arange(120), np.arange(150, 200), np.arange(120, 150)
    return Job(
        head, Pictures(tokens, [], tmp_path, ""), labels, *rows, codes, Schedule(25, 16, 0.02)
    )


def predict(job):
    codes = None if job.codes is None else job.codes[:, :, job.test]
    return train(job).probabilities(job.pictures.tokens[job.test], codes)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_batched_arms_and_seeds_equal_one_by_one(job, early_stopping):
    job = job if early_stopping else replace(job, validation=None, schedule=Schedule(6, 16))
    together = predict(job)
    for s, a in np.ndindex(2, 3):
        alone = replace(
            job, head=TokenFusion([5 + s], 1, 16, [3, 3], 3), codes=job.codes[[s]][:, [a]]
        )
        np.testing.assert_allclose(predict(alone)[0, 0], together[s, a], atol=1e-3)
    assert not np.allclose(together[0], together[1], atol=0.01)
    assert not np.allclose(together[:, 0], together[:, 1], atol=0.01)


def test_costs_favour_the_rare_class_and_stay_in_their_arm(job):
    def caen(costs):
        head = Caen([0], 16, [0.6, 0.3, 0.1], [True] * len(costs), costs)
        return predict(replace(job, head=head, codes=None, validation=None))[0]

    both = caen([True, False])
    assert both[0, :, 2].mean() > both[1, :, 2].mean() + 0.03
    np.testing.assert_allclose(caen([False])[0], both[1], atol=1e-3)


def test_test_labels_cannot_reach_the_model(job):
    labels = job.labels.copy()
    labels[job.test] = 0
    np.testing.assert_array_equal(predict(job), predict(replace(job, labels=labels)))


def test_finished_jobs_are_not_trained_again(job, demo_cohort, monkeypatch):
    trained = []
    monkeypatch.setattr(tasks, "train", lambda job, _: trained.append(job) or train(job))
    jobs = [replace(job, schedule=Schedule(epochs)) for epochs in (1, 2)]
    tasks.train_all(jobs[:1], demo_cohort.study)
    tasks.train_all(jobs, demo_cohort.study)
    assert [each.schedule.epochs for each in trained] == [1, 2]


class Doubled(TokenFusion):
    def forward(self, tokens, codes):
        return 2 * super().forward(tokens, codes)


def test_a_head_with_other_code_is_not_taken_from_the_cache(job, demo_cohort):
    jobs = [job, replace(job, head=Doubled([5, 6], 3, 16, [3, 3], 3))]
    plain, doubled = (tasks.train_all([each], demo_cohort.study)[0].head for each in jobs)
    assert not torch.equal(plain.output, doubled.output)


def test_augmentation_levels_each_tone_from_training_rows_only(demo_cohort):
    train_rows = np.flatnonzero(demo_cohort.folds != 0)
    copies = balanced_rows(demo_cohort, train_rows)
    assert set(copies.index) == set(train_rows)
    is_altered = (
        copies.str.contains("|", regex=False)
        .groupby(demo_cohort.rows["label"][copies.index].to_numpy())
        .mean()
    )
    assert is_altered.min() == is_altered.max() > 0
    rows = copies.index
    counts = pd.crosstab(
        demo_cohort.subgroups["tone"].to_numpy()[rows], demo_cohort.rows["label"].to_numpy()[rows]
    )
    assert (counts.nunique(axis=1) == 1).all()


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("vit_tiny_patch16_224", "blocks.10."),
        ("resnet18", "layer4.0."),
        ("efficientnet_b0", "blocks.5.3."),
    ],
)
def test_only_the_last_blocks_learn(name, first):
    network = timm.create_model(name, num_classes=0)
    tail.unfreeze(network, 2)
    assert next(n for n, w in network.named_parameters() if w.requires_grad).startswith(first)
    tail.unfreeze(network, -1)
    assert all(weight.requires_grad for weight in network.parameters())


def test_grad_cam_falls_on_the_drawn_lesion(demo_cohort):
    fits = fit_caen(demo_cohort, RESNET, demo_cohort.split(0, first_only=True), CAEN, False)
    rows = demo_cohort.rows[fits.folds == 0][:24]
    skin = demo_cohort.others["skin_type"][rows.index].astype(int)
    drawn = zip(rows["label"], skin, map(demo.photo_rng, rows["image_id"]), strict=True)
    lesions = np.stack([demo.draw(*each)[1] for each in drawn]).repeat(2, 1).repeat(2, 2)
    pixels = demo_cohort.photos.pixels(rows["photo"])
    maps = fits.grad_cam(rows.index, pixels, fits.probabilities(rows.index, pixels).argmax(axis=1))
    hot = maps > np.quantile(maps, 0.95, axis=(1, 2), keepdims=True)
    assert lesions[hot].mean() > 4 * lesions.mean()
    # Not merely central: a photo's map suits its own lesion better than another photo's.
    assert lesions[hot].mean() > np.roll(lesions, 1, axis=0)[hot].mean() + 0.15


def test_grad_cam_on_a_transformer_is_not_blank_and_changes_no_output(demo_cohort):
    torch.manual_seed(0)
    network = timm.create_model("vit_tiny_patch16_224", num_classes=0, depth=6).eval()
    head = Caen([0], 192, [0.5, 0.5], [True], [False])
    trained, pixels = (
        Trained(head, torch.zeros(192), torch.ones(192), None),
        demo_cohort.photos.pixels(demo_cohort.rows["photo"][:2]),
    )
    with torch.no_grad():
        regions = describing.describe(network, describing.normalized(pixels, network))[
            :, features.REGIONS
        ]
    explainer = Explainer(network, trained)
    np.testing.assert_allclose(
        explainer.probabilities(pixels), trained.probabilities(regions)[0, 0], atol=1e-5
    )
    assert (explainer.maps(pixels, np.array([0, 1])).std(axis=(1, 2)) > 0).all()


def test_a_cluster_gives_the_same_tables_though_a_worker_ends_mid_run(tmp_path, small):
    from distributed import Client, LocalCluster

    options = {"seeds": 2, "epochs": 40, "protocols": ["patients"], "only_arms": ["bleeds"]}
    study = small(notebooks={"02_feature_randomization": options})
    local = {"host": "127.0.0.1", "dashboard_address": None, "n_workers": 0}
    with LocalCluster(**local) as cluster, Client(cluster) as client:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--host=127.0.0.1", "--nthreads=1", "--no-nanny", "--no-dashboard"]
        workers = [
            subprocess.Popen([*command, f"--name={n}"], stderr=subprocess.DEVNULL) for n in "ab"
        ]
        done, interrupted = threading.Event(), []

        def end_a_busy_worker():
            while not done.is_set() and not interrupted:
                busy = [
                    w
                    for w in list(cluster.scheduler.workers.values())
                    if w.name == "a" and w.processing
                ]
                if busy:
                    interrupted.append(workers[0].kill())
                time.sleep(0.02)

        try:
            client.wait_for_workers(2, timeout=120)
            threading.Thread(target=end_a_busy_worker).start()
            assert run(tmp_path, "reports", study, "--scheduler", cluster.scheduler_address) == 0
        finally:
            done.set()
            for worker in workers:
                worker.kill()
    assert interrupted
    on_cluster = results(tmp_path, "mine", "randomization")
    (tmp_path / "build/cache/fits").rename(tmp_path / "unused")
    assert run(tmp_path, "reports", study, "--force") == 0
    pd.testing.assert_frame_equal(results(tmp_path, "mine", "randomization"), on_cluster, atol=1e-3)
