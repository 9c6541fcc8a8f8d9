"""Models from noisy rows."""

import numpy as np

from breadth import Race, case
from resect import fit


@case("fit.polynomial", peer="NumPy `polyfit` with covariance", size=300)
def polynomial(size, rng, folder):
    x, truth = rng.uniform(-2, 3, size), rng.normal(size=4)
    y = np.polyval(truth, x) + rng.normal(0, 0.1, size)
    return Race(
        lambda: fit.polynomial(x, y, 3).parameters[::-1],
        lambda: np.polyfit(x, y, 3, cov=True)[0],
        lambda found: np.abs(found - truth).max(),
    )
