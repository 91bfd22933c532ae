"""
Recommendations from a log of plays
===================================

A log of plays or purchases holds no "no". With ``unobserved="no"``,
:class:`~sktcsc.OneBitTensorCompleter` takes the log as it is, and counts each unlisted cell as one.
"""

# %%
# The log
# -------
# These listeners are synthetic. Each prefers some of four genres, and some songs are hits.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.model_selection import train_test_split

from sktcsc import OneBitTensorCompleter

rng = np.random.default_rng(0)
songs = [f"song {number:03}" for number in range(200)]
genres = pd.Series(rng.integers(4, size=200), songs)
logits = 1.5 * rng.normal(size=(400, 4))[:, genres] + rng.normal(-3, 0.7, 200)
user_numbers, song_numbers = np.nonzero(rng.random(logits.shape) < expit(logits))
plays = pd.DataFrame(
    {"user": [f"user {number}" for number in user_numbers], "song": genres.index[song_numbers]}
)
train, test = train_test_split(plays, test_size=0.25, random_state=0)

model = OneBitTensorCompleter(unobserved="no").fit(train)

# %%
# Recommend
# ---------
# ``recommend_labels`` ranks the songs that each user has not played. The precision is the fraction
# of its top ten that the user plays in the held-out quarter of the log.

played = train.groupby("user")["song"].agg(list)
played_later = test[test["user"].isin(played.index)].groupby("user")["song"].agg(list)


def compute_precision(recommendations):
    return np.mean([np.isin(row, later) for row, later in zip(recommendations, played_later)])


recommended, probabilities = model.recommend_labels(played_later.index, "song", k=10)
play_counts = train["song"].value_counts()
most_played = [play_counts.drop(played[user]).index[:10] for user in played_later.index]
print(f"precision of the model:  {compute_precision(recommended):.3f}")
print(f"precision of popularity: {compute_precision(most_played):.3f}")
pd.DataFrame({"song": recommended[0], "probability": probabilities[0]})

# %%
# A new user
# ----------
# ``partial_fit`` adds a listener who has played eight songs of genre 2, with no new search.

model.partial_fit(pd.DataFrame({"user": "newcomer", "song": genres.index[genres == 2][:8]}))
recommended, _ = model.recommend_labels(["newcomer"], "song", k=5)
genres[recommended[0]].rename("genre")

# %%
# A map of the songs
# ------------------
# The model never saw the genres, but songs with the same listeners have similar embeddings.

embeddings = model.embeddings("song", 3, as_frame=True)
fig, ax = plt.subplots(figsize=(5, 4.5), layout="constrained")
for genre, group in embeddings.groupby(genres):
    ax.scatter(group["component_1"], group["component_2"], s=14, label=f"genre {genre}")
ax.set(xlabel="second coordinate", ylabel="third coordinate")
ax.legend(frameon=False)
plt.show()
