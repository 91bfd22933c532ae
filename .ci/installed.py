"""Run each estimator from an installed package."""

from importlib.resources import files

import numpy as np

from sktcsc import OneBitTensorCompleter, TensorCSCDictionaryLearning, TensorCSCInpainter
from sktcsc.datasets import make_convolutional_data, make_one_bit_tensor
from sktcsc.metrics import atom_recovery

assert "site-packages" in str(files("sktcsc"))
assert files("sktcsc").joinpath("py.typed").is_file()

X, atoms = make_convolutional_data(random_state=0)
learner = TensorCSCDictionaryLearning(4, atom_shape=(6, 6)).fit(X)
assert atom_recovery(atoms, learner.components_) > 0.95

incomplete = np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X)
filled = TensorCSCInpainter(dict_init=learner.components_).fit_transform(incomplete)
assert np.std(filled - X) < 0.2 * np.std(X)

entries, y, _ = make_one_bit_tensor((20, 30, 4), 3000, random_state=0)
assert OneBitTensorCompleter().fit(entries, y).score(entries, y) > np.log(0.6)
