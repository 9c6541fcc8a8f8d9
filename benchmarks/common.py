"""Where the public data is, and how results are printed."""

import os
from pathlib import Path

DATA = Path(os.environ.get("RESECT_DATA", Path(__file__).parents[2] / "shared" / "data"))
WORK = Path(os.environ.get("RESECT_WORK", Path(__file__).parent / "work"))


def print_table(rows):
    """Dictionaries with the same keys, as Markdown."""
    print("", "| " + " | ".join(rows[0]) + " |", "|" + "---|" * len(rows[0]), sep="\n")
    for row in rows:
        print("| " + " | ".join(map(str, row.values())) + " |", flush=True)
