"""SPORCO's solvers on sktcsc's arrays: float32, pyFFTW, one thread, no iteration statistics."""

import time

import numpy as np
import sporco.fft
from common import Objective, measure_cpu_seconds
from sporco.admm import cbpdn as admm
from sporco.dictlrn import cbpdndl, onlinecdl
from sporco.pgm import cbpdn as pgm

sporco.fft.pyfftw_threads = 1


def _convert_to_filters(atoms):
    filters = np.moveaxis(atoms, 0, -1).astype(np.float32)
    return filters[..., 0, :] if atoms.shape[-1] == 1 else filters


def _convert_to_signals(X):
    return np.moveaxis(X[..., 0] if X.shape[-1] == 1 else X, 0, -1).astype(np.float32)


def _convert_to_atoms(filters, like):
    return np.moveaxis(filters.reshape(*like.shape[1:], len(like)), -1, 0)


def _get_code_maps(solver, X):
    return np.moveaxis(solver.getcoef().reshape(*X.shape[1:-1], len(X), -1), (-2, -1), (0, 1))


def make_coder(atoms, X, alpha, method, value, positive=False):
    """`method` is "admm" with rho = `value` (None adapts it), or "pgm" with step 1 / `value`."""
    arguments = _convert_to_filters(atoms), _convert_to_signals(np.nan_to_num(X)), alpha
    layout = {"dimK": 1, "dimN": X.ndim - 2}
    options = {"FastSolve": True, "MaxMainIter": 1, "RelStopTol": 0, "NonNegCoef": positive}
    mask = _convert_to_signals(~np.isnan(X)) if np.isnan(X).any() else None
    if method == "pgm":
        solver_class = pgm.ConvBPDN if mask is None else pgm.ConvBPDNMask
        options["L"] = value
    else:
        solver_class = admm.ConvBPDN if mask is None else admm.ConvBPDNMaskDcpl
        options |= {"rho": value, "AutoRho": {"Enabled": value is None}, "HighMemSolve": True}
    if mask is not None:
        arguments += (mask,)
    return solver_class(*arguments, opt=solver_class.Options(options), **layout)


def run_coder_until(is_done, atoms, X, *settings, check_interval=1, max_seconds=np.inf, **options):
    """Return the seconds (inf after `max_seconds`) and iterations until the untimed `is_done`."""
    make_coder(atoms, X, *settings, **options).solve()  # Excludes FFTW planning from the timing.
    start = time.perf_counter()
    solver = make_coder(atoms, X, *settings, **options)
    seconds = time.perf_counter() - start
    solver.opt["MaxMainIter"] = check_interval
    while seconds < max_seconds:
        start = time.perf_counter()
        solver.solve()
        seconds += time.perf_counter() - start
        maps = _get_code_maps(solver, X)
        if not np.isfinite(maps).all():
            break
        if is_done(maps):
            return seconds, solver.k
    return np.inf, solver.k


def run_coder(atoms, X, alpha, method, value, n_iter, positive=False):
    solver = make_coder(atoms, X, alpha, method, value, positive)
    solver.opt["MaxMainIter"] = n_iter
    solver.solve()


def time_coding(atoms, X, alpha, method, value, n_iter, positive=False):
    """Time a run with the settings that `tune_coder` returned."""
    run_coder(
        atoms, X, alpha, method, value, 1, positive
    )  # Excludes FFTW planning from the timing.
    return measure_cpu_seconds(run_coder, atoms, X, alpha, method, value, n_iter, positive)


def time_to_optimum(atoms, X, alpha, optimum, settings, max_seconds=np.inf, positive=False):
    """Return the seconds and iterations to 1e-3 of the optimum; inf if it is not reached.

    The objective costs more than an iteration, so it is sampled geometrically and interpolated.
    """
    objective = Objective(atoms, X.shape[1:-1], alpha)
    history = [(np.inf, 0)]
    run_coder(atoms, X, alpha, *settings, 1, positive)
    start = time.process_time()
    solver = make_coder(atoms, X, alpha, *settings, positive)
    seconds = time.process_time() - start
    while seconds < max_seconds:
        solver.opt["MaxMainIter"] = 1 + solver.k // 4
        start = time.process_time()
        with np.errstate(all="ignore"):  # The largest step sizes diverge.
            solver.solve()
            seconds += time.process_time() - start
            error = objective(X, _get_code_maps(solver, X)) / optimum - 1
        if not error < 1e4:
            break
        history.append((np.log(max(error, 1e-9)), solver.k))
        if error <= 1e-3:
            n_iter = max(1, round(np.interp(np.log(1e-3), *zip(*history[:-3:-1]))))
            return seconds * n_iter / solver.k, n_iter
    return np.inf, 0


def tune_coder(atoms, X, alpha, optimum, positive=False):
    """Return the method, its setting and the iteration count fastest to 1e-3 of the optimum."""
    best = (60.0, None)

    def try_settings(*settings):
        nonlocal best
        seconds, n_iter = time_to_optimum(atoms, X, alpha, optimum, settings, best[0], positive)
        if seconds < best[0]:
            best = seconds, (*settings, n_iter)
        return seconds == best[0]

    def search_geometrically(method, value, factor):
        """Multiply `value` by `factor` until two consecutive values give no improvement."""
        n_worse = 0
        while n_worse < 2:
            n_worse = 0 if try_settings(method, value) else n_worse + 1
            value *= factor

    rho = 3 * float(alpha / np.nanstd(X)) ** 0.7
    lipschitz_constant = compute_lipschitz_constant(atoms, X.shape[1:-1])
    search_geometrically("admm", rho, 1.4)
    search_geometrically("admm", rho / 1.4, 1 / 1.4)
    try_settings("admm", None)
    for power in range(9):  # Sparse codes converge with steps far above the theoretical bound.
        try_settings("pgm", lipschitz_constant / 1.4**power)
    return best[1]


def compute_lipschitz_constant(atoms, shape):
    """Return the curvature of the data loss, whose inverse is PGM's guaranteed step size."""
    spectra = np.fft.rfftn(atoms, shape, range(1, 1 + len(shape)))
    return float(np.linalg.norm(np.moveaxis(spectra, 0, -1), 2, axis=(-2, -1)).max() ** 2)


def learn_atoms(initial_atoms, X, alpha, n_iter, method, rho, value):
    """Batch learning. The atoms' `method` is "cns" (rho = `value`) or "pgm" (L = `value`)."""
    atoms = {"L": value} if method == "pgm" else {"rho": value, "AutoRho": {"Enabled": False}}
    atoms["FastSolve"] = True
    codes = {"rho": rho, "AutoRho": {"Enabled": False}, "FastSolve": True, "HighMemSolve": True}
    solver_class = cbpdndl.ConvBPDNDictLearn
    options = solver_class.Options(
        {"MaxMainIter": n_iter, "CBPDN": codes, "CCMOD": atoms}, dmethod=method
    )
    solver = solver_class(
        _convert_to_filters(initial_atoms),
        _convert_to_signals(X),
        alpha,
        options,
        dmethod=method,
        dimK=1,
        dimN=X.ndim - 2,
    )
    solver.solve()
    return _convert_to_atoms(solver.getdict(), initial_atoms)


def time_learning(initial_atoms, X, alpha, n_iter, *settings):
    learn_atoms(initial_atoms, X, alpha, 1, *settings)  # Excludes FFTW planning from the timing.
    return measure_cpu_seconds(learn_atoms, initial_atoms, X, alpha, n_iter, *settings)


def learn_atoms_online(initial_atoms, X, alpha, rho, n_iter, eta_a, eta_b):
    """One pass of the online learner, with `n_iter` coding iterations per image."""
    codes = {"rho": rho, "AutoRho": {"Enabled": False}, "MaxMainIter": n_iter, "FastSolve": True}
    solver_class = onlinecdl.OnlineConvBPDNDictLearn
    options = solver_class.Options(
        {"eta_a": eta_a, "eta_b": eta_b, "CBPDN": codes, "DataType": np.float32}
    )
    solver = solver_class(_convert_to_filters(initial_atoms), alpha, options, dimK=0)
    for sample in X:
        solver.solve(_convert_to_signals(sample[None])[..., 0])
    return _convert_to_atoms(solver.getdict(), initial_atoms)
