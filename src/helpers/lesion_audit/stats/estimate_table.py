"""Estimates under keys: a table that can be selected from, computed with, worded and drawn."""

import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from lesion_audit.base import words
from lesion_audit.base.errors import AuditError, require
from lesion_audit.stats import estimate
from lesion_audit.stats.estimate import Estimate
from lesion_audit.stats.metrics import ALL

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CROSSED = words.CROSSED
NAMED = ["model", "versus", "class", "field", "block", "target", "attribute", "arm"]
Formula = Callable[[Any, Any], Any]


@dataclass(frozen=True, eq=False)
class Estimates:
    """Estimates that share their resamples, each under keys such as model, group and metric.

    dark, light = found.where(group="dark"), found.where(group="light")
    (dark - light).where(metric="cancer_sensitivity").verdicts()
    """

    items: Sequence[Estimate]
    keys: Sequence[str]  # ending with `metric`
    notes: Sequence[str] = ()  # the columns after the counts, such as `verdict`
    known: Mapping[str, set[Any]] = field(default_factory=dict)  # names that are no typing error
    fixed: frozenset[str] = frozenset()  # keys that `where` has set to one value

    __array_ufunc__ = None

    @classmethod
    def concat(cls, parts: Iterable[Self]) -> Self:
        """Several as one. Only the keys that all of them have are kept."""
        parts = list(parts)
        keys = [
            k for k in (parts[0].keys if parts else ["metric"]) if all(k in p.keys for p in parts)
        ]
        notes = list(dict.fromkeys(note for part in parts for note in part.notes))
        known = {key: set().union(*(part._names(key) for part in parts)) for key in keys}
        return cls([item for part in parts for item in part], keys, notes, known)

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Estimate]:
        return iter(self.items)

    def __getitem__(self, key: str) -> list[Any]:
        """The different values of a key, in order."""
        require([key], [*self.keys, *self.notes, "who"], "key")
        return list(dict.fromkeys(_keys_of(item).get(key) for item in self))

    @cached_property
    def table(self) -> pd.DataFrame:
        """The keys, then `estimate, low, high, n_images, n_patients`, then any verdicts."""
        columns: dict[str, Any] = {key: [item[key] for item in self] for key in self.keys}
        for name, attribute in {"estimate": "value", "low": "low", "high": "high"}.items():
            columns[name] = np.array([getattr(item, attribute) for item in self], float)
        for name in ("n_images", "n_patients"):
            counts = [None if item.withheld else getattr(item, name) for item in self]
            columns[name] = pd.array(counts, "Int64") if None in counts else np.array(counts, int)
        return pd.DataFrame(columns | {n: [item.keys.get(n) for item in self] for n in self.notes})

    def __repr__(self) -> str:
        return self.table.to_string(max_rows=60, min_rows=20, float_format="{:.3f}".format)

    def _repr_html_(self) -> str | None:
        return self.table._repr_html_()

    # Selecting

    def where(self, **wanted: Any) -> Self:
        """Those whose keys have these values; a list allows several. `class_` is the key class."""
        allowed = self._allowed(wanted)
        chosen = self.filter(lambda item: all(item[k] in some for k, some in allowed.items()))
        fixed = {key.removesuffix("_") for key, value in wanted.items() if np.isscalar(value)}
        if "group" in fixed and len({item.keys.get("attribute") for item in chosen}) == 1:
            fixed.add("attribute")
        return replace(chosen, fixed=self.fixed | fixed)

    def without(self, **unwanted: Any) -> Self:
        barred = self._allowed(unwanted)
        return self.filter(lambda item: not any(item[k] in some for k, some in barred.items()))

    def filter(self, keep: Callable[[Estimate], object]) -> Self:
        return self._with([item for item in self if keep(item)])

    def largest(self, count: int | None = None) -> Self:
        """The defined ones, from the largest down."""
        defined = [item for item in self if item.defined]
        return self._with(sorted(defined, key=float, reverse=True)[:count])

    def matching(self, other: "Estimates") -> Self:
        """Those whose keys are also the keys of one of the other's."""
        places = {_place(item, self.keys) for item in other}
        return self.filter(lambda item: _place(item, self.keys) in places)

    def one(self, **wanted: Any) -> Estimate:
        """The one estimate with these keys. That of a group with no rows is undefined."""
        chosen = self.where(**wanted)
        if len(chosen) > 1:
            open_keys = words.series(key for key in self.keys if len(chosen[key]) > 1)
            raise AuditError(f"{len(chosen)} estimates match. Say which {open_keys}.")
        return next(iter(chosen), Estimate(np.nan, np.full(1, np.nan), keys=wanted))

    def _allowed(self, wanted: Mapping[str, Any]) -> dict[str, list[Any]]:
        allowed = {
            k.removesuffix("_"): [v] if np.isscalar(v) else list(v) for k, v in wanted.items()
        }
        require(allowed, [*self.keys, *self.notes], "key")
        for key in allowed.keys() & self.keys:
            # Groups are text, so the group 3 is "3".
            spelled = {str(name): name for name in self._names(key)}
            allowed[key] = [spelled.get(str(value), value) for value in allowed[key]]
            require((str(v) for v in allowed[key] if v not in spelled.values()), spelled, key)
        return allowed

    def _names(self, key: str) -> set[Any]:
        return self.known.get(key, set()) | {item[key] for item in self}

    def _with(self, items: Iterable[Estimate], **changes: Any) -> Self:
        known = {key: self._names(key) for key in self.keys} | changes.pop("known", {})
        return replace(self, items=list(items), known=known, **changes)

    # Relabelling

    def assign(self, **keys: Any) -> Self:
        """With keys set to a value, or to a function of each estimate. New keys go in front."""
        new = [key for key in keys if key not in self.keys]
        known = {key: set() if callable(value) else {value} for key, value in keys.items()}
        return self._with(_labelled(self, keys), keys=[*new, *self.keys], known=known)

    def annotate(self, **notes: Any) -> Self:
        """With columns after the counts, each a value or a function of the estimate."""
        return self._with(_labelled(self, notes), notes=list(dict.fromkeys([*self.notes, *notes])))

    def rename(self, **names: str) -> Self:
        """With keys renamed, as old="new"."""
        names = {old.removesuffix("_"): new for old, new in names.items()}
        require(names, self.keys, "key")
        items = _labelled(self, {new: operator.itemgetter(old) for old, new in names.items()})
        known = {new: self._names(old) for old, new in names.items()}
        return self._with(items, keys=[names.get(key, key) for key in self.keys], known=known)

    def drop(self, *keys: str) -> Self:
        return self._with(self, keys=[key for key in self.keys if key not in keys])

    def grouped_by(self, *keys: str) -> Self:
        """Sorted so that equal keys stand together, in the order in which they first appear."""
        levels, first = [keys[: depth + 1] for depth in range(len(keys))], dict[Any, int]()
        ranks = [
            [first.setdefault(_place(item, level), len(first)) for level in levels] for item in self
        ]
        return self._with(self.items[i] for i in sorted(range(len(self)), key=ranks.__getitem__))

    def split(self, key: str) -> dict[Any, Self]:
        """The estimates under each value of a key."""
        parts: dict[Any, list[Estimate]] = {name: [] for name in self[key]}
        for item in self:
            parts[_keys_of(item)[key]].append(item)
        return {name: self._with(items, fixed=self.fixed | {key}) for name, items in parts.items()}

    # Computing

    def map(self, change: Callable[[Estimate], Estimate]) -> Self:
        return self._with(replace(change(item), keys=item.keys) for item in self)

    def differences(self, key: str, pairs: Iterable[Sequence[Any]]) -> Self:
        """For each pair of `key`'s values, the first minus the second, all other keys alike."""
        self._allowed({key: []})
        pairs = [self._allowed({key: pair})[key] for pair in pairs]
        others = [other for other in self.keys if other not in (key, "versus")]
        by_name: dict[Any, dict[tuple[Any, ...], Estimate]] = defaultdict(dict)
        for item in self:
            by_name[item[key]][_place(item, others)] = item
        items = [
            replace(item - by_name[second][place], keys={**item.keys, "versus": second})
            for first, second in pairs
            for place, item in by_name[first].items()
            if place in by_name[second]
        ]
        keys, known = [key, "versus", *others], {"versus": self._names(key)}
        return self._with(items, keys=keys, notes=(), known=known)

    def _over(self, key: str, reduce: Callable[[list[Estimate]], Estimate], least: int = 1) -> Self:
        require([key], self.keys[:-1], "key")
        others, groups = [other for other in self.keys if other != key], defaultdict(list)
        for item in self:
            groups[_place(item, others)].append(item)
        items = [
            replace(reduce(group), keys=group[0].keys)
            for group in groups.values()
            if len(group) >= least
        ]
        return self._with(items, keys=others, notes=())

    def mean_over(self, key: str, least: int = 1) -> Self:
        """A mean of fewer than `least` terms is left out."""
        return self._over(key, lambda t: estimate.weighted_sum(t, [1 / len(t)] * len(t)), least)

    def sum_over(self, key: str) -> Self:
        """An undefined term adds nothing."""
        return self._over(key, estimate.total)

    def min_over(self, key: str) -> Self:
        """The least, found anew in each resample."""
        return self._over(key, estimate.least)

    def over_runs(self, key: str = "seed") -> Self:
        """The mean over repeated runs, whose spread widens the intervals."""
        return self._over(key, estimate.mean_of_runs)

    def combine(self, formula: Formula, other: "Estimates") -> Self:
        """A formula of two estimates, with the first one's counts."""

        def combined(first: Estimate, second: Estimate) -> Estimate:
            found = estimate.derived(formula, first, second)
            return replace(found, images=first.images, patients=first.patients)

        return self._lined_up(other, combined, "and")

    def _lined_up(self, other: Any, operation: Formula, sign: str) -> Self:
        """Estimates meet those whose keys agree, but for keys that `where` has fixed."""
        if not isinstance(other, Estimates):
            return self._with(self.map(lambda item: operation(item, other)), notes=())
        shared = [key for key in self.keys if key in other.keys]
        on, theirs = [k for k in shared if k not in self.fixed | other.fixed], defaultdict(list)
        for item in other:
            theirs[_place(item, on)].append(item)

        def keys(first: Estimate, second: Estimate) -> dict[str, Any]:
            both = {key: second[key] for key in other.keys} | {key: first[key] for key in self.keys}
            for key in (key for key in shared if key in self.fixed and first[key] != second[key]):
                both[key] = (
                    f"{first[key]} {sign} {second[key]}" if key in other.fixed else second[key]
                )
            return both

        items = [
            replace(operation(a, b), keys=keys(a, b)) for a in self for b in theirs[_place(a, on)]
        ]
        if len(self) and len(other) and not items:
            raise AuditError(f"No estimates agree in {words.series(on)}. Fix some with `where`.")
        names = [*(key for key in other.keys if key not in shared), *self.keys]
        known = {key: other._names(key) | self.known.get(key, set()) for key in other.keys}
        return self._with(items, keys=names, notes=(), known=known, fixed=self.fixed & other.fixed)

    def __add__(self, other: Any) -> Self:
        return self._lined_up(other, operator.add, "+")

    def __sub__(self, other: Any) -> Self:
        return self._lined_up(other, operator.sub, "−")

    def __mul__(self, other: Any) -> Self:
        return self._lined_up(other, operator.mul, "×")

    def __truediv__(self, other: Any) -> Self:
        return self._lined_up(other, operator.truediv, "/")

    def __rsub__(self, other: Any) -> Self:
        return self._lined_up(other, lambda item, first: first - item, "−")

    def __rtruediv__(self, other: Any) -> Self:
        return self._lined_up(other, lambda item, first: first / item, "/")

    def __neg__(self) -> Self:
        return self * -1

    def __abs__(self) -> Self:
        return self.map(abs)

    __radd__, __rmul__ = __add__, __mul__

    def corrected(self, within: str | None = None) -> Self:
        """With intervals widened so that all hold at once, or all `within` each value of a key."""
        families = self.split(within).values() if within else [self]
        return self._with(item for family in families for item in estimate.corrected(family.items))

    def verdicts(self, reference: float = 0, within: str | None = None) -> Self:
        """Corrected, and each `higher` or `lower` than the reference, or `inconclusive`."""
        return self.corrected(within).annotate(verdict=lambda item: item.against(reference))

    # Showing

    def listed(self, template: str, empty: str = "none") -> str:
        """As "a, b and c", by a template of keys, `who` and `estimate`: "{who} {estimate:.0%}"."""
        return words.series((worded(item, template) for item in self), empty)

    def wide(
        self, rows: str | list[str], columns: str = "metric", style: str = ".3f"
    ) -> pd.DataFrame:
        """As text, with a row for each of `rows` and a column for each of `columns`."""
        index = [rows] if isinstance(rows, str) else rows
        cells: dict[tuple[Any, ...], dict[Any, str]] = defaultdict(dict)
        for item in self:
            keys = _keys_of(item) | {"metric": words.metric_name(item["metric"])}
            cells[tuple(keys[key] for key in index)][keys[columns]] = format(item, style)
        table = pd.DataFrame(list(cells), columns=index).join(pd.DataFrame(list(cells.values())))
        return table.set_index(index).fillna("–")

    def plot(self, y: str | None = None, **layout: Any) -> "Figure":
        """Forest plots, with a row for each `y`. See `drawing.forests` for the layout's options."""
        from lesion_audit.stats import drawing  # matplotlib is slow to import

        if not len(self):
            raise AuditError("There is no estimate to draw.")
        table = self.table.assign(who=[_keys_of(item).get("who") for item in self])
        return (
            drawing.forests(table, y, **layout)
            if y
            else drawing.overview(table, self.keys, **layout)
        )


def worded(item: Estimate, template: str) -> str:
    keys = _keys_of(item)
    keys |= {key: words.named(keys[key]) for key in NAMED if isinstance(keys.get(key), str)}
    return template.format_map(
        keys | {"metric": words.metric_name(item["metric"]), "estimate": item}
    )


def _keys_of(item: Estimate) -> dict[str, Any]:
    """Its keys, and `who`: its attribute and group as one name."""
    attribute, group = item.keys.get("attribute"), item.keys.get("group")
    who = "everyone" if group == ALL else words.who(attribute, str(group)) if attribute else group
    return {"who": who, **item.keys}


def _place(item: Estimate, keys: Sequence[str]) -> tuple[Any, ...]:
    return tuple(item[key] for key in keys)


def _labelled(items: Iterable[Estimate], labels: Mapping[str, Any]) -> list[Estimate]:
    return [
        replace(
            item,
            keys={**item.keys, **{k: v(item) if callable(v) else v for k, v in labels.items()}},
        )
        for item in items
    ]
