"""The constants in the guarantees, written out apart from the code that they test."""


def compute_safe_threshold(eps):
    """C(eps): Algorithm 1 is safe while the variance exceeds C sigma^2."""
    return 2 * (1 - eps) / (1 - 2 * eps)


def compute_certified_factor(eps, slack=6):
    """K(eps): the default method ends with a variance of at most K sigma^2."""
    loss = 1 if eps <= 0.25 else (1 - 2 * eps) / (2 * eps)
    return (
        slack
        * (1 + 1 / loss)
        * (1 - eps)
        * (1 + compute_safe_threshold(eps))
        / (1 - min(2 * eps, 0.5))
    )
