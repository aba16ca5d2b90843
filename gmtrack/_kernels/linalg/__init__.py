"""Linear algebra and elementary functions on SIMD vectors, with one component in each lane."""
