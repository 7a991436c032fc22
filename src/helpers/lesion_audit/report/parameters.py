"""The kinds of value that a notebook's parameters take.

prevalence: kinds.Share = 0.05
"""

import ast
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, PlainValidator, TypeAdapter, ValidationError

from lesion_audit.base.errors import AuditError, refuse, suggestion
from lesion_audit.data.schema import StudySpec

PLAIN_TYPES = (bool, int, float, str, list, dict)
EXPECTED = {  # by pydantic's type of error
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text",
    "list_type": "a list",
    "dict_type": "a mapping",
}
T = TypeVar("T")


@dataclass
class _Context:
    spec: StudySpec
    backbones: list[str] = field(default_factory=list)


def _number(wording: str, allowed: Callable[[float], bool], whole: bool = False) -> PlainValidator:
    def validate(value: Any) -> Any:
        is_number = type(value) is int or (not whole and isinstance(value, float))
        if is_number and allowed(value):
            return value
        percentage = is_number and not whole and value >= 1 and allowed(value / 100)
        hint = f" For {value:g}%, write {value / 100:g}." if percentage else ""
        raise ValueError(f"must be {wording}, not {value!r}.{hint}")

    return PlainValidator(validate)


def _among(value: Any, choices: Iterable[str], what: str) -> str:
    if value not in (known := list(choices)):
        raise ValueError(f"must name {what}, not {value!r}. {suggestion(str(value), known)}")
    return value


def _metric(value: Any) -> str:
    from lesion_audit.stats.metrics import METRICS, PER_CLASS  # brings pandas and scipy

    whole_table = [name for name in METRICS if name not in PER_CLASS and "calibration" not in name]
    return _among(value, whole_table, "a metric of the whole table")


def _subgroup(value: Any, info: Any) -> str:
    return _among(value, info.context.spec.cohort.subgroups, "one of cohort.subgroups")


def _subgroup_or_none(value: Any, info: Any) -> str:
    return value if value == "" else _subgroup(value, info)


def _field(value: Any, info: Any) -> str:
    return _among(value, info.context.spec.cohort.fields, "one of cohort.fields")


def _pair(value: Any, info: Any) -> list[str]:
    if not isinstance(value, list | tuple) or len(value) != 2 or value[0] == value[1]:
        raise ValueError(f"must be two different subgroups in a list, not {value!r}.")
    return [_subgroup(name, info) for name in value]


def _backbone(value: Any, info: Any) -> str:
    # Only timm knows the names, and it takes seconds to import: `check` asks it about those noted.
    if not (isinstance(value, str) and value):
        raise ValueError(f"must name a timm model, not {value!r}.")
    info.context.backbones.append(value)
    return value


def _not_empty(value: T) -> T:
    if not value:
        raise ValueError("must not be empty.")
    return value


Share = Annotated[float, _number("between 0 and 1", lambda x: 0 < x < 1)]
Fraction = Annotated[float, _number("from 0 to 1", lambda x: 0 <= x <= 1)]
Positive = Annotated[float, _number("a number above 0", lambda x: 0 < x < math.inf)]
Count = Annotated[int, _number("a whole number, 1 or more", lambda x: x >= 1, whole=True)]
Whole = Annotated[int, _number("a whole number, 0 or more", lambda x: x >= 0, whole=True)]
Blocks = Annotated[int, _number("a whole number, -1 or more", lambda x: x >= -1, whole=True)]
Backbone = Annotated[str, PlainValidator(_backbone)]
Metric = Annotated[str, PlainValidator(_metric)]
Subgroup = Annotated[str, PlainValidator(_subgroup_or_none)]
Field = Annotated[str, PlainValidator(_field)]
Pair = Annotated[list[str], PlainValidator(_pair)]
NotEmpty = Annotated[T, AfterValidator(_not_empty)]
Some = Annotated[list[T], AfterValidator(_not_empty)]


def defaults(source: Path) -> dict[str, Any]:
    """The values in a notebook's parameters cell."""
    return {name: value for name, (_, value) in _declared(source).items()}


def check(source: Path, values: Mapping[str, Any], spec: StudySpec) -> None:
    """Refuse any value that is not of its parameter's kind: `check(source, globals(), spec)`."""
    _validate(source, values, _Context(spec))


def backbones(source: Path, values: Mapping[str, Any], spec: StudySpec) -> list[str]:
    """The timm models that these values name."""
    _validate(source, values, context := _Context(spec))
    return context.backbones


def _validate(source: Path, values: Mapping[str, Any], context: _Context) -> None:
    faults = []
    for name, (kind, _) in _declared(source).items():
        if name in values:
            try:
                TypeAdapter(kind).validate_python(values[name], strict=True, context=context)
            except ValidationError as error:
                faults += [_explain(name, each) for each in error.errors()]
    refuse(faults)


def _explain(name: str, error: Any) -> str:
    place = name + "".join(f"[{part!r}]" for part in error["loc"] if part != "[key]")
    if error["type"] == "value_error":
        return f"{place} {error['ctx']['error']}"
    expected = EXPECTED.get(error["type"], error["msg"].removeprefix("Input should be "))
    return f"{place} must be {expected}, not {error['input']!r}."


def _declared(source: Path) -> dict[str, tuple[Any, Any]]:
    """Each parameter's kind and value. Literals only: papermill would not redo a derived value."""
    text = source.read_text("utf-8")
    cell = re.search(r'^# %%[^\n]*"parameters"[^\n]*$(.*?)(?=^# %%|\Z)', text, re.M | re.S)
    declared = {}
    try:
        statements: list[Any] = ast.parse(cell[1]).body  # type: ignore[index]
        for statement in statements:
            value = ast.literal_eval(statement.value)
            if isinstance(statement, ast.AnnAssign):
                declared[ast.unparse(statement.target)] = _kind(source, statement.annotation), value
            else:
                kind = type(value) if type(value) in PLAIN_TYPES else Any
                declared[statement.targets[0].id] = kind, value
    except (TypeError, AttributeError, ValueError, SyntaxError):
        raise AuditError(
            f"{source.name} needs a cell tagged parameters, of name = literal."
        ) from None
    return declared


def _kind(source: Path, annotation: ast.expr) -> Any:
    text = ast.unparse(annotation)
    try:
        return eval(text, {"kinds": sys.modules[__name__], "Literal": Literal})
    except (NameError, AttributeError, TypeError):
        raise AuditError(
            f"{source.name}: {text} is not a kind of parameter. Use those of `kinds`, Literal, "
            "or Python's own types."
        ) from None
