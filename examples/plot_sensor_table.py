"""
A table of sensor readings
==========================

A table with a time index is one series, whose columns are its channels. It comes back filled, with
its index and its columns. Neither the units nor the daily cycle have to be given.
"""

# %%
# Three sensors follow the hour of the day and the weather. One is missing for three days, and all
# are missing for eighteen hours.

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from sktcsc import TensorCSCInpainter
from sktcsc.plotting import plot_inpainting

rng = np.random.default_rng(0)
hours = pd.date_range("2024-03-01", periods=24 * 60, freq="h")
sun = np.maximum(0, np.sin((hours.hour - 6) * np.pi / 12))
weather = 10 * gaussian_filter1d(rng.standard_normal(len(hours)), 30)
demand = np.exp(-((hours.hour - 8) ** 2) / 4) + np.exp(-((hours.hour - 19) ** 2) / 8)
noise = rng.standard_normal((3, len(hours)))
truth = pd.DataFrame(
    {
        "temperature (°C)": 9 + 6 * sun + 3 * weather + 0.3 * noise[0],
        "pressure (Pa)": 101_300 + 400 * weather + 20 * noise[1],
        "load (MW)": 0.8 + 0.5 * demand - 0.1 * weather + 0.02 * noise[2],
    },
    index=hours,
)
table = truth.copy()
table.loc["2024-03-21":"2024-03-23", "temperature (°C)"] = np.nan
table.loc["2024-03-26 04:00":"2024-03-26 21:00"] = np.nan

model = TensorCSCInpainter().fit(table)
filled, std = model.transform(table, return_std=True)
print(model.stage_weights_)

# %%
# The fills follow the daily cycle. The bands should contain 90 % of the true values.

days = slice("2024-03-19", "2024-03-28")
plot_inpainting(table[days], filled[days], truth[days], std=std[days])
plt.show()

# %%
# ``max_gap`` leaves longer gaps missing: here, the three days.

print(model.set_params(max_gap="24h").transform(table).isna().sum())
