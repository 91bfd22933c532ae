"""The matrix that a tensor stands for under the t-product, built with no Fourier transform."""

import numpy as np


def build_block_circulant(tensor):
    tube_shape = tensor.shape[2:]
    tubes = list(np.ndindex(tube_shape))

    def get_block(p, q):
        return tensor[..., *((i - j) % size for i, j, size in zip(p, q, tube_shape))]

    return np.block([[get_block(p, q) for q in tubes] for p in tubes])
