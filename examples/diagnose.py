"""Draw what the filter found among images of the digit 6. Usage: diagnose.py [PICTURE]."""

import sys

import numpy as np
from sklearn.datasets import load_digits

import filterl2

images, labels = load_digits(return_X_y=True)
X = np.vstack([images[labels == 6], images[labels == 3][:18]])
X = X.reshape(-1, 8, 8)  # so that each pixel is named by its (row, column)

figure = filterl2.plot.diagnose(X, filterl2.robust_filter(X))
path = sys.argv[1] if len(sys.argv) > 1 else "diagnose.png"
figure.savefig(path, dpi=100)
print("wrote", path)
