"""Measurements, and datasets of them with their truth."""
