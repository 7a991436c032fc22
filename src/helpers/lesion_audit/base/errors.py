"""The one error that is meant for the user's eyes, and the wording that goes with it."""

from collections.abc import Iterable
from difflib import get_close_matches


class AuditError(Exception):
    """A problem that the user can fix. The command prints it without a traceback.

    raise AuditError("Under 50 records have no blank. Name fewer fields.")
    """

    def _render_traceback_(self) -> list[str]:  # what IPython shows in place of one
        return [f"AuditError: {self}"]


def refuse(problems: list[str]) -> None:
    """Raise every problem at once, so that one round of edits can fix them all."""
    if problems:
        raise AuditError("\n".join(problems))


def listing(items: Iterable[object], most: int = 8) -> str:
    names = [str(item) for item in items]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def suggestion(name: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    if nearest := get_close_matches(name, known, n=3):
        nearest.sort(key=lambda choice: sorted(choice) != sorted(name))  # swapped letters first
        return f"Did you mean '{nearest[0]}'?"
    return f"The choices are: {listing(known, 20) or 'none'}."


def require(names: Iterable[str], choices: Iterable[str], kind: str) -> None:
    """Refuse any name that is not among the choices.

    require(["age"], cohort.fields, "field named")
    """
    known = list(choices)
    refuse([f"There is no {kind} '{n}'. {suggestion(n, known)}" for n in names if n not in known])
