"""Time each heavy step beside its peers, check that both give the same answer, and print a table.

    make bench [DATA=folder]        or        python benchmarks/run.py [intervals features ...]

With DATA the photos are PAD-UFES-20's; without, the demo's. A peer that would take many minutes is
timed on a part of the work and scaled up, and its row says so.
Then come the simulations of coverage and of power.
"""

import sys
import tempfile
from pathlib import Path

import bench_coverage
import bench_dependence
import bench_intervals
import bench_photos
import bench_search
import bench_study
import bench_tuning

PARTS = {
    "intervals": bench_intervals.rows,
    "study": bench_study.rows,
    "features": bench_photos.rows,
    "search": bench_search.rows,
    "dependence": bench_dependence.rows,
    "tuning": bench_tuning.rows,
}
SIMULATIONS = {
    "coverage": bench_coverage.main,
    "slices": bench_search.main,
    "faults": bench_dependence.main,
}

if __name__ == "__main__":
    print("| Work | Against | Peer, s | Ours, s | Peer / ours |\n|---|---|--:|--:|--:|")
    asked = sys.argv[1:] or [*PARTS, *SIMULATIONS]
    for name in (name for name in asked if name not in SIMULATIONS):
        with tempfile.TemporaryDirectory() as root:
            for work, peer, theirs, ours in PARTS[name](Path(root)):
                print(
                    f"| {work} | {peer} | {theirs:,.2f} | {ours:,.3f} | {theirs / ours:,.2f} |",
                    flush=True,
                )
    for name in (name for name in asked if name in SIMULATIONS):
        print()
        SIMULATIONS[name]()
