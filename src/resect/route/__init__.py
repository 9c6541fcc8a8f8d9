"""Revisits, and a walk matched to a drawn map."""
