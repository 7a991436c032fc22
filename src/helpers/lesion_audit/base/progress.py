"""Progress bars for long steps. They go to stderr, which pages leave out."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress(
    items: Sequence[Item], doing: str, batch: int, show: bool = True
) -> Iterator[Sequence[Item]]:
    """Yield the items a batch at a time. A bar appears only if the step proves slow."""
    layout = "  {desc}: {n_fmt}/{total_fmt}, {remaining} left"
    with tqdm(
        total=len(items),
        desc=doing,
        delay=2,
        mininterval=2,
        leave=False,
        disable=not show,
        position=0,
        bar_format=layout,
    ) as bar:
        for start in range(0, len(items), batch):
            yield (chunk := items[start : start + batch])
            bar.update(len(chunk))
