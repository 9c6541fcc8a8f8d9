"""Several planes or motions at once, on AdelaideRMF."""

import time

import numpy as np
from common import DATA, print_table
from scipy.optimize import linear_sum_assignment

from resect import fit


def misclassified(labels, truth):
    """Under the best pairing of structures. Outliers pair only with outliers."""
    table = np.zeros((labels.max() + 1, truth.max() + 1))
    np.add.at(table, (labels, truth), 1)
    return 1 - (table[0, 0] + table[1:, 1:][linear_sum_assignment(-table[1:, 1:])].sum()) / len(truth)


def main(seeds=5):
    rows = []
    for path in sorted((DATA / "twoview" / "adelaide").glob("*.csv")):
        table, kind = np.loadtxt(path, delimiter=",", skiprows=1), {"H": "homography", "F": "fundamental"}[path.name[0]]
        errors, seconds, truth = [], [], table[:, 4].astype(int)
        for seed in range(seeds):
            start = time.perf_counter()
            labels = fit.several(kind, table[:, :2], table[:, 2:4], seed=seed).labels
            seconds.append(time.perf_counter() - start)
            errors.append(100 * misclassified(labels, truth))
        rows.append({
            "Pair": path.stem, "Structures": truth.max(), "Found": labels.max(),
            "Misclassified, %": round(np.mean(errors), 1), "Seconds": round(np.median(seconds), 2),
        })  # fmt: skip
    return rows


if __name__ == "__main__":
    print_table(results := main())
    for letter in "HF":
        print(letter, np.mean([row["Misclassified, %"] for row in results if row["Pair"][0] == letter]).round(1))
