"""The kernels under the solvers: one protocol, and an implementation for each kind of device."""
