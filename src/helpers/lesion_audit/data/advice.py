"""What to type to mend a refusal, worded for whoever asked: a study file, a command or Python."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from lesion_audit.data.schema import Imported

Asker = Literal["study file", "command", "python"]
_asker: ContextVar[Asker] = ContextVar("asker", default="study file")


@contextmanager
def asked_by(asker: Asker) -> Iterator[None]:
    before = _asker.set(asker)
    try:
        yield
    finally:
        _asker.reset(before)


def setting(key: str, value: Any = None) -> str:
    """The key of a study file, with a value if given, as the asker would type it."""
    if _asker.get() == "python":
        return f"`{key}=`" if value is None else f"`{key}={value!r}`"
    if _asker.get() == "command":
        flag = f"--{key.replace('_', '-')}"
        words = (
            [flag]
            if value is None or value is True
            else [_option(flag, text) for text in _texts(key, value)]
        )
        return f"`{' '.join(words)}`"
    if value is None:
        return f"`{_block(key)}.{key}`"
    if key == "bins":  # a study file keeps them with their subgroups
        key, value = "subgroups", {n: {"column": n, "bins": edges} for n, edges in value.items()}
    return f"`{_block(key)}.{key}: {json.dumps(value, ensure_ascii=False)}`"


def recoding(column: object, changes: dict[str, str]) -> str:
    return setting("recode", {str(column): changes})


def excluding(column: object, values: list[str]) -> str:
    return setting("exclude", {str(column): values})


def _block(key: str) -> str:
    return "predictions" if key in Imported.model_fields else "cohort"


def _texts(key: str, value: Any) -> list[str]:
    if key == "recode":
        return [f"{name}:{old}={new}" for name in value for old, new in value[name].items()]
    if key == "bins":
        return [f"{name}={','.join(map(str, edges))}" for name, edges in value.items()]
    if key == "threshold":
        return [f"{model}={number}" for model, number in value.items()]
    if isinstance(value, dict):
        return [f"{name}={each}" for name in value for each in value[name]]
    return [",".join(value) if isinstance(value, list) else str(value)]


def _option(flag: str, text: str) -> str:
    return f"{flag}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"
