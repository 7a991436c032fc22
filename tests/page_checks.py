"""What every report must satisfy, whatever its study."""

import json
import re
from html import unescape
from urllib.parse import unquote

import numpy as np
import pandas as pd

NUMBER = r"([+−]?\d[\d,]*(?:\.\d+)?)%?"
INTERVAL = re.compile(rf"\({NUMBER} to {NUMBER}\)")


def findings(root, study):
    for notes in sorted((root / "build" / study / "steps").glob("*/notes.json")):
        for finding in json.loads(notes.read_text()).get("findings", []):
            yield notes.parent, finding


def limits_in_tables(step):
    pairs = [np.empty((0, 2))]
    for path in step.glob("shared/tables/*.csv"):
        table = pd.read_csv(path)
        for low in (name for name in table if name.endswith("low")):
            if (high := f"{low.removesuffix('low')}high") in table:
                pairs.append(table[[low, high]].to_numpy(float))
    return np.concatenate(pairs)


def is_among(low, high, limits):
    """As it stands, in percent, or with the sign turned."""
    quoted = np.array([float(text.replace("−", "-").replace(",", "")) for text in (low, high)])
    rounding = np.array([0.51 * 10.0 ** -len(text.partition(".")[2]) for text in (low, high)])
    forms = [scale * each for scale in (1, 100) for each in (limits, -limits[:, ::-1])]
    # A share just short of none or all is printed as 0.1% or 99.9%.
    forms.append(np.clip(100 * limits, 0.1, 99.9))
    return any((abs(form - quoted) <= rounding).all(axis=1).any() for form in forms)


def intervals_in_no_table(root, study):
    return [
        (step.name, match[0], finding["text"])
        for step, finding in findings(root, study)
        for match in INTERVAL.finditer(finding["text"])
        if not is_among(*match.groups(), limits_in_tables(step))
    ]


def dead_links(folder):
    pages = {path.name: path.read_text("utf-8") for path in folder.glob("*.html")}
    dead = []
    for name, text in pages.items():
        for link in re.findall(r'<a [^>]*href="([^"]*)"', text):
            file, _, anchor = unquote(unescape(link)).partition("#")
            target = file or name
            if not (folder / target).is_file() or (
                anchor and f'id="{anchor}"' not in pages[target]
            ):
                dead.append((name, link))
    return dead


def figures_without_a_table(root, study):
    steps = (root / "build" / study / "steps").glob("*/notes.json")
    figures = [each for notes in steps for each in json.loads(notes.read_text()).get("figures", [])]
    return [figure["name"] for figure in figures if "CSV" not in figure.get("files", {})]
