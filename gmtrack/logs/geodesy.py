"""Conversion between latitude and longitude and a local east-north-up frame, on WGS 84."""

from typing import NamedTuple

import numpy as np
from pymap3d.enu import enu2geodetic, geodetic2enu

from gmtrack._utils.arrays import Floats

MAX_DISTANCE = 1e6  # m; at this distance, the tangent plane shortens distances by 1%


class LocalFrame(NamedTuple):
    """The tangent plane at an origin: `latitude` and `longitude` in degrees, and `altitude` in meters."""

    latitude: float
    longitude: float
    altitude: float = 0.0

    def to_local(self, longitude: Floats, latitude: Floats, altitude: Floats | None = None) -> Floats:
        """Return east, north and up (n, 3) in meters. A missing `altitude` defaults to the origin's."""
        altitude = np.full_like(latitude, np.nan) if altitude is None else altitude
        height = np.nan_to_num(altitude, nan=self.altitude)
        return np.column_stack(geodetic2enu(latitude, longitude, height, *self))

    def to_geodetic(self, east: Floats, north: Floats, up: Floats | None = None) -> tuple[Floats, ...]:
        """Return latitude, longitude and altitude (n,). Without `up`, points are at the origin's altitude."""
        up_estimate = np.zeros_like(east) if up is None else up
        for _ in range(5 if up is None else 1):  # iterate, since the ellipsoid curves below the plane
            latitude, longitude, altitude = enu2geodetic(east, north, up_estimate, *self)
            up_estimate = up_estimate - (altitude - self.altitude)
        return latitude, longitude, altitude

    def compute_north_angle(self, longitude: Floats, latitude: Floats) -> Floats:
        """Return the angle (n,) from the x axis to true north at each `longitude` and `latitude`."""
        step = self.to_local(longitude, latitude) - self.to_local(longitude, latitude - 1e-5)
        return np.arctan2(step[:, 1], step[:, 0])
