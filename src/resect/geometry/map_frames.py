"""Between coordinate reference systems and a local east–north–up frame in metres.

Heights change their unit here, never their datum: without the right geoid grid, PROJ would leave them as they are
and say nothing. They are treated as ellipsoidal on the way in and out, which cancels.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from resect.runtime.arrays import Array, lengths
from resect.runtime.errors import InputError


def _transformer(*steps: str) -> Any:
    from pyproj import Transformer  # only jobs with positions pay for this import

    return Transformer.from_pipeline(" +step ".join(["+proj=pipeline", *(f"{step} +ellps=WGS84" for step in steps)]))


@dataclass(frozen=True)
class Origin:
    """Of the local frame, on WGS 84. Geodetic rows are (longitude, latitude, height), in degrees and metres."""

    latitude: float
    longitude: float
    altitude: float

    @classmethod
    def amid(cls, geodetic: Array) -> "Origin":
        """The row nearest the median, in Earth-centred coordinates, where the 180th meridian is no special case."""
        centred, heights = _transformer("+proj=cart"), geodetic[np.isfinite(geodetic[:, 2]), 2]
        places = np.column_stack(centred.transform(geodetic[:, 0], geodetic[:, 1], np.zeros(len(geodetic))))
        longitude, latitude, _ = geodetic[np.argmin(lengths(places - np.median(places, axis=0)))].tolist()
        longitude = (longitude + 180) % 360 - 180
        return cls(
            round(latitude, 7), round(longitude, 7), round(float(np.median(heights)), 2) if len(heights) else 0.0
        )

    @cached_property
    def _to_local(self) -> Any:
        place = f"+lat_0={self.latitude:.12f} +lon_0={self.longitude:.12f} +h_0={self.altitude:.6f}"
        return _transformer("+proj=cart", f"+proj=topocentric {place}")

    def to_local(self, geodetic: Array) -> Array:
        """(n, 3). What is NaN stays so."""
        known = np.where(np.isnan(geodetic), [self.longitude, self.latitude, self.altitude], geodetic)
        return np.where(np.isnan(geodetic), np.nan, np.column_stack(self._to_local.transform(*known.T)))

    def to_geodetic(self, local: Array) -> Array:
        return np.column_stack(self._to_local.transform(*local.T, direction="INVERSE"))

    @property
    def utm_zone(self) -> "ReferenceSystem":
        zone = int((self.longitude + 180) // 6) % 60 + 1
        if not -80 <= self.latitude <= 84:
            return ReferenceSystem.named("EPSG:5041" if self.latitude > 0 else "EPSG:5042")  # the polar caps' grids
        return ReferenceSystem.named(f"WGS84 UTM {zone}{'N' if self.latitude >= 0 else 'S'}")


@dataclass(frozen=True)
class ReferenceSystem:
    """Rows are (x, y, height) with the easting or longitude first."""

    crs: Any

    @classmethod
    def named(cls, text: str) -> "ReferenceSystem":
        """From whatever pyproj reads, or OpenDroneMap's `WGS84 UTM 16N`."""
        from pyproj import CRS
        from pyproj.exceptions import CRSError

        if utm := re.fullmatch(r"WGS ?84 UTM (\d+) ?([NS])", " ".join(text.upper().split())):
            text = f"EPSG:{(32600 if utm[2] == 'N' else 32700) + int(utm[1])}" if 1 <= int(utm[1]) <= 60 else text
        try:
            crs = CRS.from_user_input(text.strip())
        except CRSError:
            raise InputError(
                f"{text[:80]!r} is not a coordinate system; write it like EPSG:32616 or WGS84 UTM 16N"
            ) from None
        if not (crs.is_projected or crs.is_geographic):
            raise InputError(f"{crs.name} is neither a map projection nor latitude and longitude")
        return cls(crs)

    @property
    def name(self) -> str:
        return str(self.crs.srs if self.crs.name == "unknown" else f"{self.crs.to_string()} ({self.crs.name})")

    def covers(self, origin: Origin) -> bool:
        """With a margin, since surveys do cross the edge of a zone."""
        if not (area := self.crs.area_of_use):
            return True
        width = (area.east - area.west) % 360 or 360
        return bool(
            area.south - 3 <= origin.latitude <= area.north + 3
            and (origin.longitude - area.west + 6) % 360 <= width + 12
        )

    @property
    def is_geographic(self) -> bool:
        return bool(self.crs.is_geographic)

    @property
    def height_datum(self) -> str | None:
        """None if the system has only two axes."""
        if self.crs.is_compound:
            return str(self.crs.sub_crs_list[-1].datum.name)
        return f"{self.crs.ellipsoid.name} ellipsoid" if len(self.crs.axis_info) == 3 else None

    @property
    def height_unit(self) -> tuple[str, float]:
        """Its name and its metres: of the height axis if there is one, else of a projection's other axes."""
        axis = self.crs.axis_info[-1]
        if self.is_geographic and len(self.crs.axis_info) == 2:
            return "metre", 1.0
        return axis.unit_name, axis.unit_conversion_factor

    @cached_property
    def _to_wgs84(self) -> Any:
        from pyproj import Transformer
        from pyproj.exceptions import ProjError

        try:
            return Transformer.from_crs(self.crs.to_2d(), 4326, always_xy=True)
        except ProjError:
            raise InputError(f"{self.name} cannot be related to WGS 84") from None

    def to_geodetic(self, rows: Array) -> Array:
        return np.column_stack([*self._to_wgs84.transform(rows[:, 0], rows[:, 1]), rows[:, 2] * self.height_unit[1]])

    def from_geodetic(self, geodetic: Array) -> Array:
        plane = self._to_wgs84.transform(geodetic[:, 0], geodetic[:, 1], direction="INVERSE")
        return np.column_stack([*plane, geodetic[:, 2] / self.height_unit[1]])
