"""A notebook's source: its parameters, and running it with papermill."""

import ast
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from helpers.cohort import Cohort
from helpers.errors import AuditError, refuse, suggestion
from helpers.steps import RUN_VARIABLE, Step
from helpers.study import Study, available

LACKS = {
    "photos": "photos",
    "fields": "record fields",
    "tone": "ordered groups of skin tone",
    "external": "a second cohort",
}
KINDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    list: "a list",
    dict: "a mapping",
}
KERNEL_ENVIRONMENT = {
    "JUPYTER_PREFER_ENV_PATH": "1",  # or the user's own python3 kernel wins
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    "HF_HUB_VERBOSITY": "error",
}


def sources(study: Study) -> dict[str, Path]:
    """The study's notebooks in run order, summary last, once their parameters are known good."""
    found = available("notebooks", "*.py", study.root)
    names = [name for name in study.spec.notebooks if name != "summary"] + ["summary"]
    problems = []
    for name in names:
        if name in found:
            faults = _parameter_faults(defaults(found[name]), study.spec.notebooks.get(name, {}))
        else:
            faults = [f"there is no such notebook. {suggestion(name, found)}"]
        problems += [f"{study.file.name}: notebooks.{name}: {fault}" for fault in faults]
    refuse(problems)
    return {name: found[name] for name in names}


def defaults(source: Path) -> dict[str, Any]:
    """The parameters cell, of literals only: papermill would not redo a derived value."""
    cells = re.split(r"^# %%", source.read_text("utf-8"), flags=re.MULTILINE)
    tagged = [
        cell.partition("\n")[2] for cell in cells if '"parameters"' in cell.partition("\n")[0]
    ]
    try:
        statements: list[Any] = ast.parse(tagged[0]).body
        return {s.targets[0].id: ast.literal_eval(s.value) for s in statements}
    except (IndexError, AttributeError, ValueError, SyntaxError):
        raise AuditError(
            f"{source.name} needs a cell tagged parameters, of name = literal."
        ) from None


def _parameter_faults(usual: dict[str, Any], given: dict[str, Any]) -> list[str]:
    faults = []
    settable = [name for name in usual if name != "study"]
    for name, value in given.items():
        if name not in settable:
            faults.append(f"unknown parameter '{name}'. {suggestion(name, settable)}")
        elif (kind := type(usual[name])) in KINDS and type(value) not in (
            kind,
            kind is float and int,
        ):
            faults.append(f"'{name}' must be {KINDS[kind]}, not {value!r}.")
    return faults


def execute(
    source: Path, cohort: Cohort, supports: set[str], step: Step, earlier: Sequence[Step]
) -> None:
    """Run the notebook into `step`, or raise with the cause and where the whole log is."""
    import jupytext  # these take a second to import, which a run with nothing to do is spared
    import nbformat
    import papermill

    study, notebook = cohort.study, jupytext.read(source)
    notebook.cells = _supported(notebook.cells, supports)
    nbformat.write(notebook, step.executed)
    run: dict[str, Any] = {
        "file": study.file,
        "root": study.root,
        "data": study.data,
        "step": step.folder,
    }
    run |= {"earlier": [each.folder for each in earlier], "scheduler": study.scheduler}
    run["inputs"] = cohort.inputs_digest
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


def _supported(cells: list[Any], supports: set[str]) -> list[Any]:
    """Cells that the cohort cannot support are left out, with one line for each thing it lacks."""
    from nbformat.v4 import new_markdown_cell

    kept, told = [], set(supports)
    for cell in cells:
        needed = [need for need in LACKS if f"needs-{need}" in cell.metadata.get("tags", [])]
        if supports.issuperset(needed):
            kept.append(cell)
        elif lacking := [LACKS[need] for need in needed if need not in told]:
            line = f"*What needs {' and '.join(lacking)} is left out: this study has none.*"
            kept.append(new_markdown_cell(line))
            told.update(needed)
    return kept


def needs(source: Path, what: str) -> bool:
    return bool(re.search(rf'^# %%.*"needs-{what}"', source.read_text("utf-8"), flags=re.MULTILINE))


def title(source: Path) -> str:
    heading = re.search(r"^# # (.+)", source.read_text("utf-8"), flags=re.MULTILINE)
    return heading[1] if heading else source.stem
