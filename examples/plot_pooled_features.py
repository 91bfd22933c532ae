"""
Features in a pipeline
======================

With ``features="correlations"``, each sample becomes a dense row: statistics of each atom's
correlation with it, at several dilations. Shifts hardly change them. With ``pooling``, the sparse
codes give a much shorter row: each atom's largest code in each cell of a coarse grid.
"""

# %%
# Shifted digits
# --------------
# Each 8 x 8 digit lies at a random position on a 14 x 14 canvas, which defeats a linear model of
# the pixels.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifierCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktcsc import TensorCSCDictionaryLearning
from sktcsc.plotting import plot_atoms

digits = load_digits()
corners = np.random.default_rng(0).integers(7, size=(len(digits.images), 2))
images = [np.pad(image, np.c_[corner, 6 - corner]) for image, corner in zip(digits.images, corners)]
X_train, X_test, y_train, y_test = train_test_split(
    np.reshape(images, (len(images), -1)), digits.target, random_state=0
)

# %%
# The pipelines
# -------------
# The rows of this table are flattened images, which ``sample_shape`` says. For the codes, ink is
# never negative, and the paper around it needs no background.

correlations = TensorCSCDictionaryLearning(features="correlations", sample_shape=(14, 14))
codes = TensorCSCDictionaryLearning(
    64,
    atom_shape=(6, 6),
    sample_shape=(14, 14),
    positive=True,
    background=None,
    pooling=(2, 2),
)
for name, steps in {"pixels": [], "pooled codes": [codes], "correlations": [correlations]}.items():
    pipeline = make_pipeline(*steps, StandardScaler(), RidgeClassifierCV(np.logspace(-1, 3, 5)))
    print(f"accuracy on {name}: {pipeline.fit(X_train, y_train).score(X_test, y_test):.1%}")

fig, (left, right) = plt.subplots(1, 2, figsize=(8, 4.2), layout="constrained")
left.imshow(np.block([images[start : start + 4] for start in range(0, 16, 4)]), cmap="gray")
left.set(title="samples", xticks=[], yticks=[])
plot_atoms(codes, ax=right)
right.set_title("atoms of the codes, by usage")
plt.show()
