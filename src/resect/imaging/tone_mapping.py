"""High dynamic range (ITU-R BT.2100) to what an ordinary screen shows."""

from functools import cache

import cv2
import numpy as np

from resect.runtime.arrays import Array

_WHITE_NITS = 203  # of diffuse white (BT.2408)
_KNEE = 0.5  # in whites; darker tones are kept as they are
_BT709_FROM_BT2020 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


def _nits(signal: Array, transfer: str) -> Array:
    if transfer == "PQ":
        power = signal ** (1 / 78.84375)
        return 1e4 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return 1000 * scene**1.2


@cache
def _tables(transfer: str) -> tuple[Array, Array]:
    """From 16 bits of signal to 16 bits of linear light with the highlights rolled off, and from those to sRGB."""
    levels = np.linspace(0, 1, 65536)
    light = _nits(levels, transfer) / _WHITE_NITS
    over = np.maximum(light - _KNEE, 0)
    light = np.minimum(light, _KNEE) + over / (1 + over / (1 - _KNEE))
    srgb = np.where(levels <= 0.0031308, 12.92 * levels, 1.055 * levels ** (1 / 2.4) - 0.055)
    return np.rint(65535 * light).astype(np.uint16), np.rint(255 * srgb).astype(np.uint8)


def tone_mapped(signal: Array, transfer: str) -> Array:
    """uint8 sRGB from (height, width) or (height, width, 3) uint16 BT.2020 pixels; `transfer` is "HLG" or "PQ"."""
    to_light, to_srgb = _tables(transfer)
    light: Array = to_light[signal]
    if light.ndim == 3:
        light = cv2.transform(light, _BT709_FROM_BT2020)
    return to_srgb[light]
