"""Structure from motion: from matched features to cameras and points, all cameras at once."""
