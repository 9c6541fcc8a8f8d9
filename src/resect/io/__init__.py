"""A module for each file format. Conventions are converted here and nowhere else."""
