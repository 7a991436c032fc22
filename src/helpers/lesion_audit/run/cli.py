"""The `lesion-audit` command: its options, and how it ends."""

import argparse
import io
import os
import sqlite3
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from lesion_audit.base.errors import AuditError
from lesion_audit.base.hardware import DEVICE_VARIABLE
from lesion_audit.data.advice import asked_by
from lesion_audit.run.commands import audit, check, fetch, init, new, reports


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack the letters of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    options = parser().parse_args(arguments)
    if device := getattr(options, "device", None):
        os.environ[DEVICE_VARIABLE] = device  # kernels inherit it
    try:
        with asked_by("command" if options.command in (audit, new) else "study file"):
            return options.command(options) or 0
    except (AuditError, OSError, sqlite3.Error) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nStopped. The last report is untouched, and the next run resumes.", file=sys.stderr)
        return 130


def parser() -> argparse.ArgumentParser:
    main = argparse.ArgumentParser(
        prog="lesion-audit",
        description="Shows what a skin-lesion classifier depends on and whom it fails.",
    )
    commands = main.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[[argparse.Namespace], int | None]) -> Callable[..., object]:
        added = commands.add_parser(
            command.__name__, help=command.__doc__, description=command.__doc__
        )
        added.set_defaults(command=command)
        return added.add_argument

    study = "a name in params/, or the path of a study file"
    strict = "exit with 3 unless the model passes the release rule"
    option = add(reports)
    option("studies", nargs="*", metavar="STUDY", help=study)
    option("--data", type=Path, metavar="DIR", help="the folder of data sets")
    option("--only", metavar="NOTEBOOK", help="run this notebook and the summary alone")
    option("--force", action="store_true", help="run even what is up to date")
    option("--strict", action="store_true", help=strict)
    option("--device", metavar="NAME", help="cpu, cuda, cuda:1 or mps (default: the fastest here)")
    option("--scheduler", metavar="ADDRESS", help="train networks on this Dask cluster")
    for option in map(add, (check, fetch)):
        option("study", metavar="STUDY", help=study)
        option("--data", type=Path, metavar="DIR", help="the folder of data sets")
    add(init)("folder", type=Path, metavar="DIR")

    option = add(new)
    option("file", type=Path, metavar="NAME.yaml")
    option("--table", type=Path, required=True, metavar="FILE", help="CSV, TSV or xlsx")
    option("--images", type=Path, metavar="DIR", help="the photos, at any depth")
    option("--image-id", metavar="COL", help="the column that names each photo")
    option("--lesion-id", metavar="COL")
    option("--predict", metavar="MODULE:FUNCTION", help="your trained model, to audit as it is")
    option("--embed", metavar="MODULE:FUNCTION", help="its part that reads the photo alone")
    option("--threshold", type=float, metavar="X", help="its cancer score counts from here up")
    option("--fields", action="append", default=[], metavar="COL,...", help="more model inputs")
    _table_options(option)

    option = add(audit)
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": [], "metavar": "COL"}
    option("file", type=Path, metavar="FILE", help="CSV, TSV or xlsx")
    option("--name", help="the report's folder name (default: the file's)")
    option("--score", **several, help="a cancer score for each model, or a column for each class")
    option("--predicted", **several, help="each model's decisions: class names, or yes and no")
    each = "cancer from this score up (default 0.5): one for all, one a score, or MODEL=X for each"
    option("--threshold", **several | {"metavar": "X"}, help=each)
    option("--target-sensitivity", type=float, metavar="X", help="set thresholds to reach this")
    option("--image-id", metavar="COL", help="the column that names each image")
    option("--images", type=Path, metavar="DIR", help="the photos, to search and for a gallery")
    option("--allow-missing-photos", action="store_true", help="leave out rows with no photo")
    option("--fields", action="append", default=[], metavar="COL,...", help="more to search over")
    option("--baseline", metavar="MODEL", help="compare each other model with this one")
    option("--margin", type=float, metavar="X", help="the loss that is no worse (default 0.05)")
    option("--model", metavar="COL", help="the column that names the model, in a long file")
    option("--min-sensitivity", type=float, metavar="X", help="for the release rule (default 0.8)")
    option("--min-specificity", type=float, metavar="X", help="for the release rule (default 0.6)")
    option("--strict", action="store_true", help=strict)
    _table_options(option)
    return main


def _table_options(option: Callable[..., object]) -> None:
    many: dict[str, Any] = {"action": "append", "default": []}
    option("--label", required=True, metavar="COL", help="the diagnosis, or A,B,C if one-hot")
    option("--malignant", **many, metavar="A,B", help="the classes that are cancer")
    option("--patient-id", metavar="COL", help="rows that share it are not independent")
    option("--by", **many, metavar="COL,...", help="columns to break the results down by")
    option("--where", **many, metavar="COL=VALUE", help="keep only these rows")
    option("--exclude", **many, metavar="COL=VALUE", help="leave out these rows")
    option("--recode", **many, metavar="COL:OLD=NEW", help="read one value as another")
    option("--blank", **many, metavar="WORD,...", help="text that stands for an empty cell")
    option("--classes", **many, metavar="A,B,...", help="every class, even one that no row has")
    option("--unmarked", metavar="CLASS", help="the class of a one-hot row with no mark")
    option("--join", **many, metavar="FILE:KEY", help="take more columns from a second table")
    option("--bins", **many, metavar="COL=10,41", help="break down by a number, cut at these edges")
