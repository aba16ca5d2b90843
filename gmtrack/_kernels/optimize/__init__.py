"""Small optimizers that run inside kernels."""
