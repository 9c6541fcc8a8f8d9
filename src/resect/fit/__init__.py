"""Models from noisy data: one RANSAC loop, and the geometry of rays that it fits."""
