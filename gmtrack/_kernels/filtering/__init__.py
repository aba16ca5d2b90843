"""Prediction, update, splitting and smoothing of batches of mixtures."""
