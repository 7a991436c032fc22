"""Training jobs as cached joblib tasks, here or on a Dask cluster."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from importlib.metadata import version
from inspect import isfunction
from zlib import crc32

import joblib
import numpy as np

from lesion_audit.base import hardware
from lesion_audit.base.cache import code_digest, digest, package_digest
from lesion_audit.base.errors import AuditError
from lesion_audit.base.progress import progress
from lesion_audit.data.study import Study
from lesion_audit.vision.devices import best_dtype, chosen_device, label
from lesion_audit.vision.networks import Head
from lesion_audit.vision.recipe import FEATURE_CODE
from lesion_audit.vision.training import Job, Trained, train

CODE = digest(
    package_digest("vision/training.py", "vision/networks.py", "vision/tail.py"), FEATURE_CODE
)


def together(seeds: int, arms: int, tuned: bool) -> list[tuple[list[int], list[int]]]:
    """The seeds and arms of each job. Frozen, one job trains them all; tuned, each has its own."""
    if tuned:
        return [([seed], [arm]) for seed in range(seeds) for arm in range(arms)]
    return [(list(range(seeds)), list(range(arms)))]


def train_all(jobs: Sequence[Job], study: Study) -> list[Trained]:
    """Each job is saved as it ends, so an interrupted study resumes with the rest."""
    task = joblib.Memory(study.cache / "fits", verbose=0).cache(_task, ignore=["job", "device"])
    here = chosen_device()
    code = digest(CODE, version("torch"), version("timm"), label(here, best_dtype(here)))
    shared = {id(job.pictures): job.pictures.tokens for job in jobs}  # tokens are slow to hash
    marks = {key: np.array([crc32(row.tobytes()) for row in each]) for key, each in shared.items()}
    keys = [digest(code, _job_digest(job, marks[id(job.pictures)])) for job in jobs]
    device = os.environ.get(hardware.DEVICE_VARIABLE)  # a cluster's workers do not inherit it
    calls = [joblib.delayed(task)(key, job, device) for key, job in zip(keys, jobs, strict=True)]
    with _workers(study.scheduler):
        finished = joblib.Parallel(batch_size=1, pre_dispatch="all", return_as="generator")(calls)
        counted = zip(progress(jobs, "training", batch=1), finished, strict=True)
        results = [result for _, result in counted]
    for used in sorted({result.hardware for result in results}):
        hardware.record(used)
    return results


def _job_digest(job: Job, marks: np.ndarray) -> str:
    """Of the rows that it reads, whatever their numbers, so that experiments share their fits."""
    weights = {name: value.numpy() for name, value in job.head.state_dict().items()}
    # A head may be a subclass written in a notebook.
    kinds = [kind for kind in type(job.head).__mro__ if issubclass(kind, Head)]
    methods = code_digest(*(f for kind in kinds for f in vars(kind).values() if isfunction(f)))
    read = [
        (marks[rows], job.labels[rows], None if job.codes is None else job.codes[:, :, rows])
        for rows in (job.train, job.test, job.validation)
        if rows is not None
    ]
    tuning = job.tuning and (astuple(job.tuning), job.keeps_backbone)
    settings = job.head.seeds, astuple(job.schedule), tuning, job.pictures.backbone
    return digest(joblib.hash([weights, read]), methods, settings)


def _task(key: str, job: Job, device: str | None) -> Trained:
    return train(job, device)


@contextmanager
def _workers(scheduler: str | None) -> Iterator[None]:
    if scheduler is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise AuditError('--scheduler needs Dask: pip install ".[cluster]"') from None
    with (
        Client(scheduler),
        joblib.parallel_config(backend="dask", n_jobs=-1, wait_for_workers_timeout=3600),
    ):
        yield
