"""Find the fields that come from one form, by their being blank together."""

import pandas as pd

ALIKE = 0.9  # the share of two fields' blanks that fall on the same rows


def blank_blocks(blank: pd.DataFrame, least_share: float = 0.02) -> list[list[str]]:
    """Sets of fields that are nearly always blank together, largest first."""
    blocks: list[list[str]] = []
    for name in blank.columns[blank.mean() >= least_share]:
        for block in blocks:
            first = blank[block[0]]
            if (first & blank[name]).sum() >= ALIKE * (first | blank[name]).sum():
                block.append(name)
                break
        else:
            blocks.append([name])
    return sorted((block for block in blocks if len(block) > 1), key=len, reverse=True)


def named_blocks(blank: pd.DataFrame, named: dict[str, list[str]]) -> dict[str, list[str]]:
    """The study file's blocks, then any others that the data show."""
    blocks = dict(named)
    for found in blank_blocks(blank):
        if not any(set(found) <= set(members) for members in named.values()):
            name = f"form {len(blocks) + 1}" if blocks else "questionnaire"
            blocks[name] = found
    return blocks
