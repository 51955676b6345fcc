"""Aggregation of model updates, for federated learning."""
