"""Both methods in plain NumPy: to read beside the docs, and to test the compiled core against."""

from ._calls import filter_l2, robust_filter, robust_mean

__all__ = ["filter_l2", "robust_filter", "robust_mean"]
