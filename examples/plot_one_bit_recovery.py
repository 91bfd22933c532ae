"""
Recovering a tensor from single bits
====================================

Each observation tells only whether one cell, plus noise, is above zero. Yet a tensor of low tubal
rank can be recovered from enough of them, magnitudes included.
"""

# %%
# More observations, less error
# -----------------------------
# Cells are drawn with replacement: uniformly, or with some rows, columns and slices far more often
# than others. Completing each slice alone ignores what the slices share, and needs more data.

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

from sktcsc import OneBitTensorCompleter
from sktcsc.datasets import make_one_bit_tensor
from sktcsc.metrics import bernoulli_kl_divergence

shape = (40, 40, 8)
counts = [2000, 5000, 15_000, 50_000]


def complete_tensor(X, y):
    return OneBitTensorCompleter(shape=shape).fit(X, y).complete()


def complete_slices_separately(X, y):
    model = OneBitTensorCompleter(shape=shape[:2])
    in_slice = [X[:, 2] == k for k in range(shape[2])]
    return np.dstack([model.fit(X[rows, :2], y[rows]).complete() for rows in in_slice])


fig, ax = plt.subplots(figsize=(6.5, 4), layout="constrained")
for label, complete, skew, style in [
    ("each slice alone, uniform sampling", complete_slices_separately, 0, "C7s--"),
    ("tensor, skewed sampling", complete_tensor, 0.7, "C1^-"),
    ("tensor, uniform sampling", complete_tensor, 0, "C0o-"),
]:
    X, y, logits = make_one_bit_tensor(shape, max(counts), skew=skew, random_state=0)
    errors = [bernoulli_kl_divergence(expit(logits), complete(X[:n], y[:n])) for n in counts]
    ax.loglog(counts, errors, style, label=label)
ticks = [0.02, 0.05, 0.1, 0.2]
ax.minorticks_off()
ax.set_xticks(counts, [f"{n:,}" for n in counts])
ax.set_yticks(ticks, map(str, ticks))
ax.set(xlabel="observations of 12,800 cells", ylabel="mean KL divergence from the truth")
ax.legend(frameon=False)

# %%
# Some noise helps
# ----------------
# With no noise, a bit gives the sign of its cell and nothing of its size. With too much, it is a
# coin flip. The logits are recovered best in between, where the noise acts as a dither.

noise_scales = np.geomspace(0.02, 5, 8)
fig, ax = plt.subplots(figsize=(6.5, 4), layout="constrained")
for link, style in [("logistic", "o-"), ("probit", "^-")]:
    errors = []
    for scale in noise_scales:
        noise = {"link": link, "noise_scale": scale}
        X, y, logits = make_one_bit_tensor(shape, 30_000, signal_scale=1, random_state=0, **noise)
        model = OneBitTensorCompleter(shape=shape, tube_transform="dft", **noise).fit(X, y)
        estimate = model.decision_function(np.argwhere(np.ones(shape))).reshape(shape)
        errors.append(np.linalg.norm(estimate - logits) / np.linalg.norm(logits))
    ax.semilogx(noise_scales, errors, style, label=link)
ax.set(xlabel="noise scale, for logits of unit scale", ylabel="relative error of the logits")
ax.set_ylim(bottom=0)
ax.legend(frameon=False)
plt.show()
