"""Keep each notebook's .py and .ipynb in step: `check`, `sync`, `install`, or git's `clean`.

Modification times decide nothing, as git, editors and copying all change them. The side that was
edited is the one that differs from what the two last agreed on.
"""

import hashlib
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jupytext
import nbformat
from jupytext.combine import combine_inputs_with_outputs
from jupytext.config import load_jupytext_config
from nbformat import NotebookNode

KEPT = Path("build/pairs")
FORMATS = {".py": "py:percent", ".ipynb": "ipynb"}


def bare(notebook: NotebookNode) -> NotebookNode:
    """Without all that running or saving changes. Format 4.4 is the last with no cell ids."""
    cells = []
    for cell in notebook.cells:
        kept = {key: cell[key] for key in ("cell_type", "source", "attachments") if key in cell}
        kept["metadata"] = {"tags": tags} if (tags := cell.metadata.get("tags")) else {}
        if cell.cell_type == "code":
            kept |= {"execution_count": None, "outputs": []}
        cells.append(kept)
    metadata = {key: value for key, value in notebook.metadata.items() if key == "kernelspec"}
    return nbformat.from_dict(
        {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4}
    )


def as_json(notebook: NotebookNode) -> bytes:
    return f"{nbformat.writes(bare(notebook))}\n".encode()


def as_script(text: str, path: Path) -> str:
    """Either side of a pair, as the .py that holds its cells."""
    notebook = bare(jupytext.reads(text, FORMATS[path.suffix]))
    return jupytext.writes(notebook, "py:percent", config=load_jupytext_config(str(path)))


def git(*arguments: object) -> str:
    """Git's answer, or nothing if it has none."""
    done = subprocess.run(["git", *map(str, arguments)], capture_output=True, encoding="utf-8")
    return "" if done.returncode else done.stdout


def agreed_in_git(pair: list[Path]) -> str:
    """The pair's content when it last agreed, in the index or in a commit."""
    for commit in ["", *git("log", "--format=%H", "--", *pair).split()]:
        texts = [git("show", f"{commit}:./{path.as_posix()}") for path in pair]
        if all(texts) and len(sides := set(map(as_script, texts, pair))) == 1:
            return sides.pop()
    return ""


def holds_every_edit(side: str, other: str, base: str) -> bool:
    """Whether merging the other's changes since `base` into `side` would add nothing."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("side", "base", "other")]
        for file, text in zip(files, (side, base, other), strict=True):
            file.write_text(text, "utf-8")
        return other == base or git("merge-file", "--stdout", *files) == side


def sync(script: Path) -> str | None:
    notebook = script.with_suffix(".ipynb")
    sides = {p: as_script(p.read_text("utf-8"), p) for p in (script, notebook) if p.exists()}
    committed = agreed_in_git([script, notebook])
    # The last sync is the better guide, until git has a newer agreement.
    last_sync = KEPT / f"{script.stem}.{hashlib.sha256(committed.encode()).hexdigest()[:12]}"
    winners = list(sides)
    if len(set(sides.values())) > 1:
        bases = [last_sync.read_text("utf-8") if last_sync.exists() else "", committed]
        winners = [
            path
            for base in filter(None, bases)
            for path, other in ((script, notebook), (notebook, script))
            if holds_every_edit(sides[path], sides[other], base)
        ]
        if not winners:
            return (
                f"{script} and {notebook} were both edited, in different ways, and are left as "
                "they are. Put every edit in one, delete the other, and run `make pairs` again."
            )
    KEPT.mkdir(parents=True, exist_ok=True)
    winner = winners[0]
    loser = notebook if winner == script else script
    if sides.get(loser) != sides[winner]:
        if loser.exists():
            shutil.copyfile(loser, KEPT / loser.name)
        print(f"{loser} now has the cells of {winner}")
        if loser == script:
            script.write_text(sides[winner], "utf-8", newline="\n")
    merged = jupytext.read(script)
    if notebook.exists():  # for the images pasted into markdown cells, which a .py cannot hold
        merged.cells = combine_inputs_with_outputs(merged, jupytext.read(notebook)).cells
    content = as_json(merged)
    if not notebook.exists() or notebook.read_bytes() != content:
        notebook.write_bytes(content)
        script.touch()  # JupyterLab will not open a pair whose .ipynb is the newer
    for earlier in KEPT.glob(f"{script.stem}.{'[0-9a-f]' * 12}"):
        earlier.unlink()
    last_sync.write_text(sides[winner], "utf-8")
    return None


def check(script: Path) -> str | None:
    notebook = script.with_suffix(".ipynb")
    if not (script.exists() and notebook.exists()):
        fault = "has no pair"
    elif len({as_script(path.read_text("utf-8"), path) for path in (script, notebook)}) > 1:
        fault = "differs from its .py"
    elif any(c.get("outputs") or c.get("execution_count") for c in jupytext.read(notebook).cells):
        fault = "holds outputs"
    else:
        return None
    return f"{notebook} {fault}; run `make pairs`."


def install() -> None:
    """Have git see each .ipynb bare, whatever JupyterLab saved. It overrides any earlier filter."""
    if not (found := git("rev-parse", "--git-path", "info/attributes").strip()):
        return
    python = shlex.quote(Path(sys.executable).as_posix())
    git("config", "filter.pairs.clean", f"{python} .ci/pairs.py clean")
    git("config", "filter.pairs.smudge", "cat")
    git("config", "filter.pairs.required", "true")  # outputs can show patients' photos
    attributes, line = Path(found), "*.ipynb filter=pairs !diff"
    attributes.parent.mkdir(exist_ok=True)
    earlier = attributes.read_text("utf-8").splitlines() if attributes.exists() else []
    attributes.write_text(
        "\n".join([*(each for each in earlier if each != line), line, ""]), "utf-8"
    )


def main(command: str) -> str | None:
    if command == "clean":
        sys.stdout.buffer.write(as_json(nbformat.reads(sys.stdin.buffer.read().decode(), 4)))
        return None
    if command == "install":
        return install()
    files = [*Path("notebooks").glob("*.py"), *Path("notebooks").glob("*.ipynb")]
    scripts = sorted({path.with_suffix(".py") for path in files})
    return "\n".join(filter(None, map({"check": check, "sync": sync}[command], scripts))) or None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
