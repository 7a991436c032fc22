"""Training jobs as cached joblib tasks, here or on a Dask cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import joblib

from helpers.cache import digest, file_digest
from helpers.errors import AuditError
from helpers.progress import progress
from helpers.study import PACKAGE, Study
from helpers.training import Job, Trained, train

CODE = ["training.py", "networks.py", "features.py", "backbones.py", "photos.py"]


def train_all(jobs: Sequence[Job], study: Study) -> list[Trained]:
    """Each job is saved as it ends, so an interrupted study resumes with the rest."""
    task = joblib.Memory(study.cache / "fits", verbose=0).cache(_task, ignore=["job"])
    code = digest([file_digest(PACKAGE / name) for name in CODE], version("torch"))
    pictures: dict[int, str] = {}  # jobs share their tokens, which are slow to hash
    keys = []
    for job in jobs:
        if id(job.pictures) not in pictures:
            pictures[id(job.pictures)] = joblib.hash(replace(job.pictures, cache=Path()))
        weights = {name: value.numpy() for name, value in job.head.state_dict().items()}
        rest = [job.labels, job.train, job.test, job.validation, job.codes, job.schedule]
        keys.append(
            digest(code, pictures[id(job.pictures)], joblib.hash([weights, job.head.seeds, *rest]))
        )
    calls = [joblib.delayed(task)(key, job) for key, job in zip(keys, jobs, strict=True)]
    with _workers(study.scheduler):
        finished = joblib.Parallel(batch_size=1, pre_dispatch="all", return_as="generator")(calls)
        return [
            result for _, result in zip(progress(jobs, "training", batch=1), finished, strict=True)
        ]


def _task(key: str, job: Job) -> Trained:
    return train(job)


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
