"""The measures of template matching by name, for the command line to list without importing OpenCV."""

from typing import Literal, TypeAlias

Measure: TypeAlias = Literal["sqdiff", "sqdiff-normed", "ccorr", "ccorr-normed", "ccoeff", "ccoeff-normed"]
Motion: TypeAlias = Literal["rigid", "similarity", "affine", "homography"]
