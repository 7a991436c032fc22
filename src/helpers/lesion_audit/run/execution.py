"""Run one notebook with papermill."""

import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lesion_audit.base.cache import DamagedCache
from lesion_audit.base.errors import AuditError
from lesion_audit.base.hardware import LOG_VARIABLE
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.study import Study
from lesion_audit.models.own_modules import folders
from lesion_audit.report.steps import RUN_VARIABLE, Step
from lesion_audit.run import own_code
from lesion_audit.run.notebook_source import offered, supported


def prepare(study: Study) -> type:
    """The manager of the study's kernels, which begins to import what they will need."""
    from lesion_audit.run import kernels

    has = offered(study.spec)
    return kernels.manager("reference" in has, {"reference", "photos"} <= has)


def execute(
    source: Path,
    cohort: Cohort,
    supports: set[str],
    step: Step,
    earlier: Sequence[Step],
    full: bool = False,
) -> dict[str, list[str]]:
    """Run the notebook into `step`, or raise with the cause and where the whole log is.

    Returns the `hardware` that its networks ran on, and the user's files that it `imported`.
    A `full` run is for the owner of the data: its page withholds nothing.
    """
    manager = prepare(cohort.study)
    import jupytext  # these take a second to import, which a run with nothing to do is spared
    import nbformat
    import papermill

    from lesion_audit.run.kernels import ENVIRONMENT

    study, notebook = cohort.study, jupytext.read(source)
    hardware, imported = step.folder / "hardware.log", step.folder / "imported.json"
    hardware.touch()
    # The user's folders come last, so that a file such as select.py shadows nothing.
    search = [str(folder) for folder in folders(study)]
    first = f"__import__('sys').path.extend({search!r})"
    last = f"from {own_code.__name__} import list_imported; list_imported({str(imported)!r})"
    cell = nbformat.v4.new_code_cell
    notebook.cells = [cell(first), *supported(notebook.cells, supports), cell(last)]
    run: dict[str, Any] = {
        "file": study.file,
        "root": study.root,
        "data": study.data,
        "step": step.folder,
    }
    run |= {"earlier": [each.folder for each in earlier], "scheduler": study.scheduler}
    run |= {"inputs": cohort.inputs_digest, "full": full}
    context = json.dumps(run, default=str)
    before = os.environ.copy()
    os.environ.update(ENVIRONMENT | {RUN_VARIABLE: context, LOG_VARIABLE: str(hardware)})
    log = study.build / "logs" / f"{source.stem}.log"
    try:
        done = papermill.execute_notebook(
            notebook,
            None,  # papermill would format the braces in a path
            {"study": study.name} | study.spec.notebooks.get(source.stem, {}),
            kernel_name="python3",
            kernel_manager_class=manager,
            language="python",
            cwd=step.folder,
            progress_bar={"desc": f"  {source.stem}", "leave": False, "disable": None},
            request_save_on_cell_execute=False,
            stderr_file=sys.stderr,
            extra_arguments=["--IPKernelApp.log_level=CRITICAL"],
        )
    except papermill.PapermillExecutionError as error:
        if error.ename == DamagedCache.__name__:
            raise DamagedCache(error.evalue) from None
        cause = error.evalue if error.ename == "AuditError" else f"{error.ename}: {error.evalue}"
        raise _failure(log, cause, "\n".join(error.traceback)) from None
    except RuntimeError as error:  # the kernel died
        raise _failure(log, f"{error}; it may have run out of memory.", repr(error)) from None
    finally:
        os.environ.clear()
        os.environ.update(before)
    # papermill counts sys.exit(0) as success, and Ctrl-C too.
    if any(cell.metadata.papermill["status"] != "completed" for cell in done.cells):
        raise _failure(log, "it was stopped before its last cell.", "")
    done.cells = done.cells[1:-1]
    del done.metadata["papermill"]  # it holds a second copy of the notebook
    nbformat.write(done, step.executed)
    used = {
        "hardware": sorted(set(hardware.read_text("utf-8").splitlines())),
        "imported": json.loads(imported.read_bytes()),
    }
    hardware.unlink()
    imported.unlink()
    return used


def _failure(log: Path, cause: str, traceback: str) -> AuditError:
    log.parent.mkdir(exist_ok=True)
    log.write_text(re.sub(r"\x1b\[[\d;]*m", "", f"{cause}\n{traceback}\n"), "utf-8")
    return AuditError(f"{log.stem} failed: {cause.strip().splitlines()[0]}\nThe full log is {log}")
