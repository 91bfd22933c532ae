"""The statistical thresholds that all of the inpainter's estimates and tests share."""

# In independent observations.
MIN_SAMPLE_SIZE = 8  # Per parameter. Fewer determine nothing.
SUFFICIENT_SAMPLE_SIZE = 128  # So many determine a mean to a tenth of a standard deviation.
MAX_SAMPLE_SIZE = 2**12  # A statistic of more values is estimated from a subset of this size.

# It is high because each test follows a search: on random walks, t averages 1.4 and not 0.
MIN_T_STATISTIC = 4

# Two groups of values whose magnitudes differ by more do not come from one distribution.
MAX_MAGNITUDE_RATIO = 3

# Of a weight or an exponent, whose range of 0 to 1 then spans four standard deviations.
PRIOR_VARIANCE = 0.25**2
