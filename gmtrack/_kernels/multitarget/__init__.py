"""Kernels for many targets: gating, data association, and building the posterior batch from the branches."""
