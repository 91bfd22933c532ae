"""The documentation that the two convolutional estimators share."""

from inspect import cleandoc

_SECTIONS = {
    "model_parameters": """\
n_components : int or "auto", default="auto"
    The number of atoms. "auto" takes that of `dict_init`, or else half the number of
    entries in an atom, up to 64. The dictionary learner counts the patterns in long signals.
atom_shape : tuple of int, int or "auto", default="auto"
    An atom's size along each convolution axis. A tuple also fixes how many axes those
    are. "auto" is 16 for signals, 8 x 8 for images and 5 x 5 x 5 for video, shrunk to fit.
    The dictionary learner follows the time scale of long signals.
dict_init : array-like of shape `(n_components, *atom_shape, n_channels)`, default=None
    The initial atoms. With ``max_iter=0`` they are used unchanged.
tube_alpha : float, default=0.0
    The weight of the tube norm, a group lasso penalty that sets whole code maps to zero.
positive : bool, default=False
    Whether codes must be non-negative.
boundary : {"open", "circular"}, default="open"
    Whether atoms overhang a sample's edges, or wrap around them.
background : float, "auto" or None, default="auto"
    The length scale, in pixels, of the smooth background that is subtracted before coding.
    "auto" follows the atoms' size. None subtracts nothing.
channel_axis : int, str or None, default="auto"
    The axis of one sample that holds the channels, or the name of that dimension in xarray.
    "auto" follows any labels, recognises signals, grey and colour images and colour video by
    their shape, and raises for an ambiguous one.
sample_shape : tuple of int, default=None
    The shape of one sample, where `X` is a table of flattened samples.
missing_values : float, default=np.nan
    A number that marks missing entries, such as -32768. NaN and masks always do.""",
    "solver_parameters": """\
solver : {"auto", "cd", "admm"}, default="auto"
    Coordinate descent on a working set, or ADMM in the Fourier domain. "auto" is "cd"
    unless `rho` or `rho_schedule` is given.
rho : float, "auto" or dict, default="auto"
    ADMM's penalty, for data scaled to unit variance; "auto" adapts it. It changes the
    speed, not the converged codes. In learning, the atoms' own curvature is added to theirs.
    A dict has the keys "codes" and "atoms".
rho_schedule : (gamma, rho_max) or dict, default=None
    Grow rho to ``min(rho_max, (1 + gamma) * rho)`` in each ADMM iteration, afresh for each
    subproblem. A dict has the keys "codes" and "atoms".
code_tol : float or "auto", default="auto"
    Coding stops at this relative duality gap or, with no penalty, relative gradient norm.
    "auto" aims at an objective within 1e-3 of the optimum: it stops at a gap of 1e-3, or
    at up to 0.15 once the objective has stopped decreasing. Below 1e-4, solvers use float64.
code_max_iter : int or "auto", default="auto"
    The limit for coding a sample. "auto" is 200 rounds of "cd" or 5,000 steps of "admm".
batch_size : int, default=None
    Learn from this many samples at a time, loading them as they are needed.
tol : float, default=5e-4
    Learning stops when, on average over four iterations, the objective changes by less than
    this fraction of itself and of its decrease from that of all-zero codes.
device : {"auto", "cpu", "cuda", "cuda:<index>"}, default="auto"
    Where coding and learning run; see :ref:`gpu`. "auto" is the GPU for CUDA arrays under
    Array API dispatch, and otherwise the CPU. Results stay in the library and on the device
    of `X`.
n_jobs : int, default=None
    The number of joblib workers: threads, unless another backend is set. Results do not
    depend on it.
random_state : int, RandomState instance or None, default=0
    Seeds the initial atoms, their reinitialization, and the order of the batches.
verbose : int, default=0
    If not zero, show a progress bar with the objective and the sparsity.
callback : callable, default=None
    Called with the estimator after each iteration. Returning True stops the fit.""",
    "attributes": """\
components_ : ndarray of shape `(n_components, *atom_shape, n_channels)`
    The atoms.
usage_ : ndarray of shape (n_components,)
    Each atom's sum of squared codes in training.
objective_history_ : ndarray of shape (`n_iter_`,)
    The objective after each iteration. With batches, the sum over the batches of a pass.
n_iter_, n_steps_ : int
    The iterations run, and the batches seen.
n_components_, atom_shape_, channel_axis_, solver_, device_
    The parameters of those names, with "auto" resolved.
background_ : tuple of float or None
    The background's length scale along each axis.
n_channels_ : int
    The number of channels.
channel_names_ : list or None
    The labels of the channels, if the samples were tables or xarray objects.
sample_shape_ : tuple of int or None
    The shape of the training samples; None if they differed.
n_features_in_ : int
    The width of `X`, if it was a table.
feature_names_in_ : ndarray of shape (`n_features_in_`,)
    The column names of `X`, if it had any.""",
}


def insert_shared_docs[T: type](estimator: T) -> T:
    """Replace lines such as ``{attributes}`` in the docstring of a class."""
    text = cleandoc(estimator.__doc__ or "")
    for name, section in _SECTIONS.items():
        text = text.replace(f"{{{name}}}", section)
    estimator.__doc__ = text
    return estimator
