"""Find images that were filed under the wrong digit, class by class.

Some digits, such as 1 and 9, are also written in a rare second style. Nothing in the pixels says
that those images are honest, so they may be flagged as well.
"""

import numpy as np
from sklearn.datasets import load_digits

import filterl2

PLANTED = 15

images, true_labels = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
labels = true_labels.copy()
for digit in range(10):  # a batch of each digit gets another digit's label
    batch = rng.choice(np.flatnonzero(true_labels == digit), PLANTED, replace=False)
    labels[batch] = (digit + 3) % 10

_, centres = filterl2.robust_group_means(images, labels)
print("digit  planted  found  others flagged  error of mean  error of robust mean")
for digit, centre in enumerate(centres):
    rows, wrong = images[labels == digit], true_labels[labels == digit] != digit
    flagged = filterl2.robust_filter(rows).outliers
    errors = np.linalg.norm([rows.mean(axis=0), centre] - rows[~wrong].mean(axis=0), axis=1)
    print(
        f"{digit:5}{wrong.sum():9}{flagged[wrong].sum():7}{flagged[~wrong].sum():16}"
        f"{errors[0]:15.2f}{errors[1]:22.2f}"
    )
