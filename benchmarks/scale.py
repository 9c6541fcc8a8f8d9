"""From pixels to a model, for few photos and for ten times as many. Usage: scale.py [FEW]

The photos are rendered, shuffled and without geotags. Then retrieval alone, on made-up signatures of far more photos.
"""

import shutil
import sys
import time

import numpy as np
from aerial_sets import SMALL, WORK, survey_photos
from common import print_table
from metering import position_error_mm, reconstruct
from scipy.ndimage import gaussian_filter

from resect.imaging.codebook import SIGNATURE_LENGTH
from resect.imaging.retrieval import most_similar
from resect.runtime.arrays import normalized
from resect.runtime.threads import using_threads

STAGES = "features", "retrieval", "matching"


def whole_jobs(few):
    out, rows, seconds = WORK / "scale-out", [], []
    reconstruct(survey_photos(WORK, few, SMALL, False)[0], out)  # compiles
    for count in (few, 10 * few):
        photos, shoot = survey_photos(WORK, count, SMALL, False)
        run = reconstruct(photos, out)
        seconds.append(run.seconds)
        rows.append(
            {"Photos": count, "Placed": run.report["registered"], "Seconds": f"{run.seconds:.1f}"}
            | {"Ratio": f"{run.seconds / seconds[0]:.1f}×"}
            | {f"{stage.capitalize()}, s": f"{run.stages(stage):.1f}" for stage in STAGES}
            | {"The rest, s": f"{run.seconds - run.stages(*STAGES):.1f}", "Peak MB": round(run.peak_mb)}
            | {"Position, mm": f"{position_error_mm(out, shoot):.1f}"}
        )
    shutil.rmtree(out)
    return rows


def retrieval(side):
    """Photos on a square grid, in no order. Neighbours have a cosine of 0.2, and those three steps apart of 0.03."""
    rng = np.random.default_rng(0)
    field = gaussian_filter(rng.standard_normal((side, side, SIGNATURE_LENGTH), np.float32), (1, 1, 0), truncate=2)
    signatures = normalized(rng.permutation(field.reshape(side**2, -1)))
    signatures = normalized(signatures + 1.7 * normalized(rng.standard_normal(signatures.shape, np.float32)))
    with using_threads(None):
        start = time.perf_counter()
        found = most_similar(signatures, 40)[:300, :6]
        seconds = time.perf_counter() - start
    exact = np.argsort(-(signatures[:300] @ signatures.T), axis=1)[:, 1:7]
    recall = (found[:, :, None] == exact[:, None]).any(axis=1).mean()
    return {"Signatures": side**2, "Seconds": f"{seconds:.2f}", "Of the six most similar": f"{recall:.1%}"}


if __name__ == "__main__":
    few = int(sys.argv[1]) if sys.argv[1:] else 100
    print_table(whole_jobs(few))
    print_table([retrieval(round((factor * few) ** 0.5)) for factor in (15, 50, 150)])
