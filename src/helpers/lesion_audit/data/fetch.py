"""Download a study's files, check them and unpack them. Nothing else writes to the data folder."""

from importlib.metadata import version
from pathlib import Path
from zipfile import ZipFile

import pooch
from filelock import FileLock

from lesion_audit.base.cache import file_digest, staged
from lesion_audit.base.errors import AuditError
from lesion_audit.data.schema import Download
from lesion_audit.data.study import Study

RETRIES = 3


def fetch(study: Study) -> None:
    files = study.spec.source.files
    if not files:
        page = study.spec.source.page
        advice = f" Get them from {page} and put them in {study.folder}." if page else ""
        raise AuditError(f"The study {study.name} lists no files to download.{advice}")
    study.folder.mkdir(parents=True, exist_ok=True)
    study.build.mkdir(parents=True, exist_ok=True)
    with FileLock(study.build / ".fetch.lock"):
        # The table goes last: a study counts as present once it is there.
        for name in sorted(files, key=lambda name: name == study.spec.cohort.table):
            _obtain(study, name, files[name])
            print(f"{name}: ready")
    print(f"The data are in {study.folder}. The zip files listed above can be deleted.")


def _obtain(study: Study, name: str, download: Download) -> None:
    path = next(study.folder.rglob(name), study.folder / name)
    unpacked = path.with_suffix("") if path.suffix == ".zip" else None
    if unpacked and any(_has_files(found) for found in study.folder.rglob(unpacked.name)):
        return
    if path.is_symlink() and not path.exists():
        raise AuditError(f"{path} links to a file that is gone. Move it away and fetch again.")
    if unpacked and (unpacked.is_file() or unpacked.is_symlink()):
        raise AuditError(f"{name} unpacks to {unpacked}. Move what is there away and fetch again.")
    if not path.exists():
        _download(study, path, download)
    elif file_digest(path) != download.sha256:  # pooch would overwrite it, edits and all
        raise AuditError(f"{path} is not the published file. Move it away and fetch again.")
    if unpacked:
        with staged(unpacked) as folder, ZipFile(path) as archive:
            archive.extractall(folder)


def _has_files(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


def _download(study: Study, path: Path, download: Download) -> None:
    pooch.get_logger().setLevel("ERROR")
    print(f"{path.name}: downloading {download.size / 1e6:,.1f} MB", flush=True)
    # Some hosts refuse the default user agent of requests.
    headers = {"User-Agent": f"lesion-audit/{version('lesion-audit')}"}
    registry, urls = {path.name: f"sha256:{download.sha256}"}, {path.name: download.url}
    try:
        pooch.Pooch(path.parent, "", registry, urls, retry_if_failed=RETRIES).fetch(
            path.name, downloader=pooch.HTTPDownloader(progressbar=True, headers=headers)
        )
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else str(error)
        source = study.spec.source
        raise AuditError(
            f"Could not download {path.name}: {cause}\n"
            f"To do it by hand, save {', '.join(source.files)} from {source.page or download.url} "
            f"in {study.folder}, then run this command again to check and unpack them."
        ) from None
