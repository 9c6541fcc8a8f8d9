"""Gathering a job's geotags and control points into one local frame, and choosing the system to answer in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from resect.geometry.map_frames import Origin, ReferenceSystem
from resect.io.positions import Geotags, Positions, read_control, read_geotags
from resect.io.survey_files import MapFrame
from resect.runtime.arrays import Array, lengths
from resect.runtime.errors import InputError
from resect.sfm.cues import Control
from resect.sfm.data import Collection
from resect.workflows import PathName

_SAME_SITE_M = 20_000.0


def _distance(first: Array, second: Array) -> float:
    """Between the middles of two sets of geodetic rows."""
    first, second = (
        np.nan_to_num(rows[np.isfinite(rows[:, 0]) & (np.abs(rows[:, 1]) <= 90)]) * [1, 1, 0]
        for rows in (first, second)
    )
    return float(np.median(lengths(Origin.amid(first).to_local(second)))) if len(first) and len(second) else np.inf


def _check_site(path: Path, positions: Positions, known: Array, must_agree: bool) -> None:
    if np.isfinite(known).any() and (apart := _distance(known, positions.geodetic)) > _SAME_SITE_M:
        where = f"{path} lies {apart / 1000:,.0f} km from the photos' geotags"
        if _distance(known, positions.if_swapped) < _SAME_SITE_M:
            raise InputError(f"{where}: its latitude and longitude, or northing and easting, are swapped")
        if must_agree:
            raise InputError(f"{where}: check its coordinate system, or use --ignore-geotags")


@dataclass(frozen=True)
class Survey:
    """The options that concern the map; see `reconstruct`."""

    geotags: Path | None
    ignore_geotags: bool
    gcp: Path | None
    check: Sequence[str]
    crs: str | None

    @classmethod
    def of(
        cls,
        geotags: PathName | None,
        ignore_geotags: bool,
        gcp: PathName | None,
        check: str | Sequence[str],
        crs: str | int | None,
    ) -> "Survey":
        names = [
            name.strip()
            for given in ([check] if isinstance(check, str) else check)
            for name in given.split(",")
            if name.strip()
        ]
        files = [None if path is None else Path(path) for path in (geotags, gcp)]
        return cls(files[0], ignore_geotags, files[1], names, None if crs is None else str(crs))

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.geotags, self.gcp) if path]


class Georeference:
    """Reads the survey's files at once, so that a fault in one stops the job before any long stage."""

    def __init__(self, survey: Survey, names: Sequence[str]) -> None:
        if survey.geotags and survey.ignore_geotags:
            raise InputError("give --geotags or --ignore-geotags, not both")
        self._survey, self._names = survey, {name: photo for photo, name in enumerate(names)}
        self._tags = read_geotags(survey.geotags, names) if survey.geotags else None
        self._control = read_control(survey.gcp, names) if survey.gcp else None
        if unknown := sorted(set(survey.check) - set(self._control.names if self._control else ())):
            raise InputError(
                f"the check point {unknown[0]} is not in " + (str(survey.gcp) if survey.gcp else "any file; give --gcp")
            )
        by_control = self._control is not None and set(self._control.names) != set(survey.check)
        source = self._control if by_control else self._tags
        datum = source.system.height_datum if source and source.system else None
        self._datum = datum or f"that of the {'control points' if by_control else 'geotags'}, which do not name it"
        self._system = (
            ReferenceSystem.named(survey.crs) if survey.crs else self._control.system if self._control else None
        )
        if survey.crs and self._system and self._system.height_datum not in (None, datum):
            raise InputError(
                f"--crs has heights above {self._system.height_datum}, which the input does not name; "
                "heights are not converted, so give a system with two axes"
            )

    def attach(self, collection: Collection, embedded: Geotags) -> tuple[Collection, MapFrame | None]:
        """`embedded` are the tags of the collection's own photos or database. A geotag file replaces them all."""
        rows, tags = np.array([self._names[name] for name in collection.names]), embedded
        if self._survey.ignore_geotags:
            tags = replace(tags, geodetic=tags.geodetic * np.nan)
        if self._tags and self._survey.geotags:
            _check_site(self._survey.geotags, self._tags, embedded.geodetic, must_agree=False)
            tags = replace(self._tags, geodetic=self._tags.geodetic[rows], accuracies=self._tags.accuracies[rows])
        known = tags.geodetic[np.isfinite(tags.geodetic[:, 0])]
        if self._control and self._survey.gcp:
            _check_site(self._survey.gcp, self._control, known, must_agree=True)
            known = self._control.geodetic
        if len(known) == 0:
            if self._survey.crs:
                raise InputError("--crs needs geotags or control points, and there are none")
            return collection, None
        origin, control = Origin.amid(known), Control.none()
        if file := self._control:
            ids = np.full(len(self._names), -1)
            ids[rows] = collection.ids
            is_check = np.isin(file.names, list(self._survey.check))
            control = Control(
                file.names,
                origin.to_local(file.geodetic),
                is_check,
                file.mark_points,
                ids[file.mark_photos],
                file.mark_pixels,
            )
        cues = replace(collection.cues, geotags=origin.to_local(tags.geodetic), accuracies=tags.accuracies)
        has_heights = np.isfinite(known[:, 2]).any() or np.isfinite(tags.geodetic[:, 2]).any()
        frame = MapFrame(
            origin, self._system or origin.utm_zone, self._datum if has_heights else "none: no altitude was given"
        )
        if not (frame.system.covers(origin) and np.isfinite(frame.coordinates(np.zeros((1, 3)))).all()):
            raise InputError(
                f"{frame.system.name} does not cover latitude {origin.latitude}, longitude {origin.longitude}"
            )
        return replace(collection, cues=cues, control=control), frame
