"""Height fields on regular grids."""
