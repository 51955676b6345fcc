"""Train a small network on digits across 20 clients with skewed labels, 4 of them hostile.

Prints the test accuracy of each aggregator under each attack.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.datasets import load_digits

import filterl2

IMAGES, LABELS = load_digits(return_X_y=True)
IMAGES = (IMAGES / 16 - 0.3).astype(np.float32)
ROUND_COUNT, LEARNING_RATE, HIDDEN_WIDTH = 80, 0.8, 24
SHAPES = [(64, HIDDEN_WIDTH), (HIDDEN_WIDTH,), (HIDDEN_WIDTH, 10), (10,)]
ENDS = np.cumsum([np.prod(shape) for shape in SHAPES])
ATTACKS = ("none", "sign flip", "mimic", "ALIE", "inner product")

#: From one gradient in each row and the attacker count, to one gradient.
Rule = Callable[[np.ndarray, int], np.ndarray]
RULES: dict[str, Rule] = {
    "filterl2": lambda gradients, _: filterl2.aggregate(list(gradients)),
    "mean": lambda gradients, _: gradients.mean(axis=0),
    "median": lambda gradients, _: np.median(gradients, axis=0),
}


class Setting(NamedTuple):
    client_count: int = 20
    attacker_count: int = 4
    #: Of the Dirichlet distribution of each client's labels. Lower is more skewed.
    concentration: float = 0.3
    #: Each attacker adds its own noise of this length, relative to an honest client's deviation.
    noise: float = 0


def split_layers(flat: np.ndarray) -> list[np.ndarray]:
    parts = np.split(flat, ENDS[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, SHAPES, strict=True)]


def compute_activations(model: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    first, first_bias, second, second_bias = split_layers(model)
    hidden = np.tanh(images @ first + first_bias)
    return hidden, hidden @ second + second_bias


def compute_gradients(model: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """A gradient for each row of `batches`, which holds indices of images."""
    hidden, logits = compute_activations(model, images := IMAGES[batches])
    error = np.exp(logits - logits.max(axis=2, keepdims=True))
    error = error / error.sum(axis=2, keepdims=True) - (LABELS[batches, None] == np.arange(10))
    hidden_error = error @ split_layers(model)[2].T * (1 - hidden**2)
    parts = images.mT @ hidden_error, hidden_error.sum(axis=1), hidden.mT @ error, error.sum(axis=1)
    return np.hstack([part.reshape(len(batches), -1) for part in parts]) / batches.shape[1]


def attack_rule(
    rule: Rule, attack: str, gradients: np.ndarray, setting: Setting, rng: np.random.Generator
) -> np.ndarray:
    """The output of `rule`, when attackers who know it send what moves it most."""
    own, honest = np.split(gradients, [setting.attacker_count])
    mean = honest.mean(axis=0)
    distances = np.linalg.norm(honest - mean, axis=1)
    candidates = {
        "none": [own],
        "sign flip": [-own, -4 * own],
        "mimic": [honest[distances.argmax()]],
        "ALIE": [mean + factor * honest.std(axis=0) for factor in (0.5, 1, 2, 4)],
        "inner product": [-factor * mean for factor in (0.5, 1, 2, 4, 8, 16, 32)],
    }[attack]
    noise = rng.standard_normal(own.shape, np.float32)
    noise *= (attack != "none") * setting.noise * np.median(distances) / np.sqrt(len(mean))
    outputs = [rule(np.vstack([rows + noise, honest]), len(own)) for rows in candidates]
    return max(outputs, key=lambda output: np.linalg.norm(output - mean))


@np.errstate(all="ignore")  # some rules diverge
def train_model(rule: Rule, attack: str, setting: Setting, seed: int) -> float:
    """The test accuracy in percent."""
    rng = np.random.default_rng(seed)
    test, pool = np.split(rng.permutation(len(LABELS)), [450])
    priors = rng.dirichlet(np.full(10, setting.concentration), setting.client_count)[
        :, LABELS[pool]
    ]
    batches = np.array([rng.choice(pool, 48, p=prior / prior.sum()) for prior in priors])
    model = 0.1 * rng.standard_normal(ENDS[-1], np.float32)
    for _ in range(ROUND_COUNT):
        gradients = compute_gradients(model, batches)
        model -= LEARNING_RATE * attack_rule(rule, attack, gradients, setting, rng)
        if not np.abs(model).max() < 1e6:
            break
    return 100 * np.mean(compute_activations(model, IMAGES[test])[1].argmax(axis=1) == LABELS[test])


def measure_accuracy(rule: Rule, attack: str, setting: Setting) -> float:
    return float(np.mean([train_model(rule, attack, setting, seed) for seed in range(3)]))


if __name__ == "__main__":
    print(f"{'attack':14}" + "".join(f"{name:>10}" for name in RULES))
    for attack in ATTACKS:
        accuracies = [measure_accuracy(rule, attack, Setting()) for rule in RULES.values()]
        print(f"{attack:14}" + "".join(f"{accuracy:10.1f}" for accuracy in accuracies))
