"""Time each heavy step beside its peers, check that both give the same answer, and print a table.

    make bench [DATA=folder]        or        python benchmarks/run.py [intervals features ...]

With DATA the photos are PAD-UFES-20's; without, the demo's. A peer that would take many minutes is
timed on a part of the work and scaled up, and its row says so.
"""

import sys
import tempfile
from pathlib import Path

import bench_intervals
import bench_photos
import bench_study

PARTS = {
    "intervals": bench_intervals.rows,
    "study": bench_study.rows,
    "features": bench_photos.rows,
}

if __name__ == "__main__":
    print("| Work | Against | Peer, s | Ours, s | Peer / ours |\n|---|---|--:|--:|--:|")
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as root:
            for work, peer, theirs, ours in PARTS[name](Path(root)):
                print(
                    f"| {work} | {peer} | {theirs:,.2f} | {ours:,.3f} | {theirs / ours:,.2f} |",
                    flush=True,
                )
