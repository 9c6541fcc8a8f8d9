"""From pixels to features, and from features to candidate matches."""
