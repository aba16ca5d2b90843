"""Kernels for densities, overlap integrals and divergences."""
