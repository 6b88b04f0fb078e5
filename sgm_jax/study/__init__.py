"""Graph models, error measures, simulation and classification studies, and theory."""
