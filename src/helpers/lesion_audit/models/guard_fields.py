"""Which fields `guarded_fusion` reads, and why it leaves out the others."""

from typing import NamedTuple

from lesion_audit.base import words
from lesion_audit.data.cohort import Cohort
from lesion_audit.data.column_names import names_ancestry, names_tone

DISQUALIFYING = {"irrelevant", "unreliable", "shorthand"}


class GuardFields(NamedTuple):
    read: list[str]
    left_out: dict[str, str]  # with the reason for each

    def __str__(self) -> str:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(name)
        reads = f"It reads {words.names(self.read, 'no field', most=99)}."
        omits = [f"It leaves out {words.names(n, most=99)}, {why}." for why, n in by_reason.items()]
        return " ".join([reads, *omits])


def doubted_fields(cohort: Cohort) -> list[str]:
    """The fields that the ledger speaks against, unless the data contradict it.

    records = cohort.fields.drop(columns=doubted_fields(cohort))
    """
    ledger = cohort.study.spec.ledger
    raised = {
        name: entry.concerns or [] for name, entry in ledger.items() if not entry.contradicted
    }
    return [name for name in cohort.fields if DISQUALIFYING.intersection(raised.get(name, []))]


def guard_fields(cohort: Cohort) -> GuardFields:
    """The fields that `guarded_fusion` has `read` and `left_out`. As text, it says so in words.

    page.say(f"The guarded model adds the evidence of the record. {guard_fields(cohort)}")
    """
    spec, doubted = cohort.study.spec, doubted_fields(cohort)

    def reason(field: str) -> str | None:
        names = [field, *(n for n, group in spec.cohort.subgroups.items() if group.column == field)]
        if field in spec.guard.leave_out:
            return "as the study file asks"
        if field in spec.guard.keep:
            return None
        if any(map(names_tone, names)):
            return "so that skin tone is never evidence"
        if any(map(names_ancestry, names)):
            return "so that ancestry is never evidence"
        return "which the ledger of fields doubts" if field in doubted else None

    left_out = {field: why for field in cohort.fields if (why := reason(field))}
    return GuardFields([field for field in cohort.fields if field not in left_out], left_out)
