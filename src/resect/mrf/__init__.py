"""Discrete minimisation: Markov random fields on any graph, by min-sum belief propagation."""

from resect.mrf.belief_propagation import Labelling, minimize_energy
from resect.mrf.potentials import grid_distance, ray_distance, table
from resect.mrf.region import Potential

__all__ = ["Labelling", "Potential", "grid_distance", "minimize_energy", "ray_distance", "table"]
