"""
Who likes what, and when
========================

A table of (user, item, context) rows with a yes or a no is a partly observed tensor.
:class:`~sktcsc.OneBitTensorCompleter` takes the table as it is, and gives a probability for every
combination.
"""

# %%
# The table
# ---------
# These listeners are synthetic. One side of their taste rules in the morning, and another at night.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.calibration import CalibrationDisplay
from sklearn.model_selection import train_test_split

from sktcsc import OneBitTensorCompleter

rng = np.random.default_rng(0)
times = ["dawn", "morning", "noon", "afternoon", "evening", "night"]
tastes = rng.normal(size=(200, 3))
styles = rng.normal(size=(80, 3))
moods = np.column_stack([np.ones(6), np.linspace(2, 0, 6), np.linspace(0, 2, 6)])
truth = expit(np.einsum("uc,sc,tc->ust", tastes, styles, moods) + rng.normal(-0.5, 0.7, (80, 1)))

user, song, time = rng.integers(truth.shape, size=(60_000, 3)).T
table = pd.DataFrame(
    {
        "user": [f"user {n:03}" for n in user],
        "song": [f"song {n:02}" for n in song],
        "time": pd.Categorical.from_codes(time, times, ordered=True),
        "liked": rng.random(len(user)) < truth[user, song, time],
    }
)
table.head()

# %%
# Fit and score
# -------------
# The defaults choose the terms, the penalty and the transform along the time axis. The score is
# the mean log-likelihood. A huge ``alpha`` and no pairs leave only an offset for each label.

X_train, X_test, y_train, y_test = train_test_split(
    table[["user", "song", "time"]], table["liked"], random_state=0
)
model = OneBitTensorCompleter().fit(X_train, y_train)
baseline = OneBitTensorCompleter(alpha=1e6, pairs=None).fit(X_train, y_train)
print(f"alpha = {model.alpha_:.2f}, transform = {model.tube_transform_}")
print(f"held-out log-loss: {-model.score(X_test, y_test):.3f}")
print(f"offsets alone:     {-baseline.score(X_test, y_test):.3f}")

# %%
# One listener's day
# ------------------
# ``complete`` gives a whole slice, with labels ordered as ``categories_``.

users, songs, _ = model.categories_
listener = np.abs(tastes[:, 1:]).min(axis=1).argmax()  # Somebody whose mood matters.
probabilities = model.complete(at={"user": users[listener]})
order = np.argsort(probabilities[:, 0] - probabilities[:, -1])
observed = y_train.groupby([X_train[name] for name in X_train], observed=True).mean()
observed = observed[users[listener]].unstack().reindex(index=songs, columns=times).to_numpy()

fig, axes = plt.subplots(3, sharex=True, figsize=(8, 5), layout="constrained")
panels = {"observed": observed, "completed": probabilities, "true": truth[listener]}
for ax, (title, values) in zip(axes, panels.items()):
    image = ax.imshow(values[order].T, cmap="coolwarm", vmin=0, vmax=1, aspect="auto")
    ax.set(title=f"{users[listener]}: {title}", xticks=[])
    ax.set_yticks(range(len(times)), times)
axes[-1].set_xlabel("songs, from evening favourites to morning ones")
_ = fig.colorbar(image, ax=axes, label="probability of a like")

# %%
# Can the probabilities be trusted?
# ---------------------------------
# Held-out rows are liked about as often as predicted.

fig, ax = plt.subplots(figsize=(4.5, 4.5), layout="constrained")
CalibrationDisplay.from_estimator(model, X_test, y_test, n_bins=10, strategy="quantile", ax=ax)
ax.set(xlabel="predicted probability", ylabel="share of held-out rows liked")
plt.show()

# %%
# A user who was not in the training table gets the mean probability over the known users.

rows = pd.DataFrame({"user": [users[listener], "newcomer"], "song": "song 07", "time": "night"})
rows.assign(probability=model.predict_proba(rows)[:, 1])
