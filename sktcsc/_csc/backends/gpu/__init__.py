"""Triton kernels on PyTorch tensors. This package is imported only when a GPU is requested."""
