"""The object-centred camera of Szeliski and Kang (1994)."""

from resect.symbolic.scalar import Number
from resect.symbolic.values import Vector


def object_centered_projection(point: Vector, scale: Number, eta: Number) -> Vector:
    """s (x, y) / (1 + η z), for a point in the camera's axes about a reference point on the object.

    With that reference at depth d, s = f / d and η = 1 / d. Unlike f and d, which grow without bound together, s and η
    stay finite and distinct all the way to an orthographic camera, at η = 0.
    """
    return point[:2] * (scale / (1 + eta * point[2]))
