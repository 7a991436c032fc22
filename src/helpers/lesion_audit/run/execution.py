"""Run one notebook with papermill."""

import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lesion_audit.base.errors import AuditError
from lesion_audit.data.cohort import Cohort
from lesion_audit.report.steps import RUN_VARIABLE, Step
from lesion_audit.run.notebook_source import supported

KERNEL_ENVIRONMENT = {
    "JUPYTER_PREFER_ENV_PATH": "1",  # or the user's own python3 kernel wins
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    "HF_HUB_VERBOSITY": "error",
}


def execute(
    source: Path,
    cohort: Cohort,
    supports: set[str],
    step: Step,
    earlier: Sequence[Step],
    full: bool = False,
) -> None:
    """Run the notebook into `step`, or raise with the cause and where the whole log is.

    A `full` run is for the owner of the data: its page withholds nothing.
    """
    import jupytext  # these take a second to import, which a run with nothing to do is spared
    import nbformat
    import papermill

    study, notebook = cohort.study, jupytext.read(source)
    notebook.cells = supported(notebook.cells, supports)
    nbformat.write(notebook, step.executed)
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
    os.environ.update(KERNEL_ENVIRONMENT | {RUN_VARIABLE: context})
    log = study.build / "logs" / f"{source.stem}.log"
    try:
        done = papermill.execute_notebook(
            step.executed,
            step.executed,
            {"study": study.name} | study.spec.notebooks.get(source.stem, {}),
            kernel_name="python3",
            language="python",
            cwd=step.folder,  # empty, so no helpers.py of the user's can shadow the package
            progress_bar={"desc": f"  {source.stem}", "leave": False, "disable": None},
            request_save_on_cell_execute=False,
            stderr_file=sys.stderr,
            extra_arguments=["--IPKernelApp.log_level=CRITICAL"],
        )
    except papermill.PapermillExecutionError as error:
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


def _failure(log: Path, cause: str, traceback: str) -> AuditError:
    log.parent.mkdir(exist_ok=True)
    log.write_text(re.sub(r"\x1b\[[\d;]*m", "", f"{cause}\n{traceback}\n"), "utf-8")
    return AuditError(f"{log.stem} failed: {cause.strip().splitlines()[0]}\nThe full log is {log}")
