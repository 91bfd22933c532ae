"""Detection of out-of-bounds accesses by kernels, which do not check indices."""

import numpy as np
from numpy.testing import assert_array_equal

GUARD_SIZE = 64  # Entries on either side: more than the widest vector.


def add_guards(kernel):
    """Wrap `kernel` so that it runs on copies of its arrays, surrounded by guard values.

    An out-of-bounds read propagates NaN to the result. An out-of-bounds write fails an assertion.
    """

    def call_with_guards(*arguments):
        copies = []

        def copy_with_guards(value):
            if isinstance(value, tuple) and hasattr(value, "_fields"):
                return type(value)(*map(copy_with_guards, value))
            if not isinstance(value, np.ndarray):
                return value
            # The float guard is a signalling NaN, whose bits change even if zero is added to it.
            infinity = np.array(np.inf if value.dtype.kind == "f" else 2**14, value.dtype)
            guard = infinity.view(f"i{value.itemsize}") + 1
            buffer = np.full(value.size + 2 * GUARD_SIZE, guard)
            interior = buffer.view(value.dtype)[GUARD_SIZE:-GUARD_SIZE].reshape(value.shape)
            interior[...] = value
            copies.append((value, interior, buffer, guard))
            return interior

        result = kernel(*map(copy_with_guards, arguments))
        for value, interior, buffer, guard in copies:
            assert_array_equal(np.r_[buffer[:GUARD_SIZE], buffer[-GUARD_SIZE:]], guard)
            if value.flags.writeable:
                value[...] = interior
        return result

    return call_with_guards
