"""
A grid search over alpha and rho
================================

``alpha``, the weight of the L1 regularization, decides the model. ``rho`` is the penalty parameter
of the ADMM solver, and mainly decides how fast it converges.
"""

# %%
# The samples are 12 colour images of 64 x 64 pixels. ``alpha_max`` gives the top of the useful
# range. The default score needs no labels: it holds out some pixels of each test sample, and
# measures how well the other pixels predict them.

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_sample_images
from sklearn.model_selection import GridSearchCV

from sktcsc import TensorCSCDictionaryLearning

crops = [
    image[top : top + 128 : 2, left : left + 128 : 2]
    for top in (100, 230)
    for left in (130, 260, 390)
    for image in load_sample_images().images
]
X = np.array(crops) / 255
model = TensorCSCDictionaryLearning(16, atom_shape=(6, 6), max_iter=6, tol=0)
alphas = model.alpha_max(X) * np.geomspace(0.005, 0.2, 5)
rhos = [1, 2, 5]
search = GridSearchCV(model, {"alpha": alphas, "rho": rhos}, cv=3, n_jobs=2).fit(X)
print(f"best alpha: {search.best_params_['alpha']:.3f}, best rho: {search.best_params_['rho']}")

# %%
# Too small an alpha overfits the observed pixels, and too large a one shrinks the signal. The
# fastest rho grows with alpha.

results = search.cv_results_
panels = {
    "root mean square error on held-out pixels": np.sqrt(-results["mean_test_score"]),
    "seconds to fit and score": results["mean_fit_time"] + results["mean_score_time"],
}
fig, axes = plt.subplots(1, 2, figsize=(10, 3.2), layout="constrained")
for ax, (title, values) in zip(axes, panels.items()):
    heat_map = ax.imshow(values.reshape(len(alphas), -1).T, cmap="viridis_r", origin="lower")
    fig.colorbar(heat_map)
    ax.set(title=title, xlabel="alpha", ylabel="rho")
    ax.set_xticks(range(len(alphas)), [f"{alpha:.2g}" for alpha in alphas])
    ax.set_yticks(range(len(rhos)), rhos)
plt.show()
