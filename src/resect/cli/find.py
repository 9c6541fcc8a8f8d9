from pathlib import Path

from resect.cli.console import print_result
from resect.cli.options import Flag, Json
from resect.runtime.choices import Measure


def find(
    template: Path,
    image: Path,
    /,
    *,
    measure: Measure = "ccoeff-normed",
    mask: Path | None = None,
    count: int = 1,
    min_score: float | None = None,
    exhaustive: Flag = False,
    json: Json = False,
) -> None:
    """Find a small picture in a large one, and print where its top-left pixel is.

    Args:
        mask: Black where the template is to be ignored. By default, its transparency.
        count: The most hits; 0 for all.
        min_score: The worst score of a hit. By default 0.5 for ccoeff-normed.
        exhaustive: Score every place at full size.
    """
    from resect.workflows.pictures import find

    found = find(
        template, image, measure=measure, mask=mask, count=count or None, min_score=min_score, exhaustive=exhaustive
    )
    hits = [
        {"x": x, "y": y, "score": score}
        for (x, y), score in zip(found.corners.tolist(), found.scores.tolist(), strict=True)
    ]
    print_result(
        {**hits[0], "hits": hits}, json, *("x {x:.2f}  y {y:.2f}  score {score:.4g}".format(**hit) for hit in hits)
    )
