"""Fail unless each notebook's .py and .ipynb hold the same cells, and no output."""

import sys
from pathlib import Path

import jupytext


def cells(path: Path) -> list[tuple[str, str, list[str]]]:
    return [(c.cell_type, c.source, c.metadata.get("tags", [])) for c in jupytext.read(path).cells]


def fault(notebook: Path) -> str | None:
    script = notebook.with_suffix(".py")
    if not (script.exists() and notebook.exists()):
        return "has no pair"
    if cells(script) != cells(notebook):
        return "differs from its .py"
    if any(c.get("outputs") or c.get("execution_count") for c in jupytext.read(notebook).cells):
        return "holds outputs"
    return None


files = [*Path("notebooks").glob("*.py"), *Path("notebooks").glob("*.ipynb")]
notebooks = sorted({path.with_suffix(".ipynb") for path in files})
faults = [f"{path} {found}; run `make pairs`." for path in notebooks if (found := fault(path))]
sys.exit("\n".join(faults) or None)
