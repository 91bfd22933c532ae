"""`partial_fit`: new labels and entries, with no new search."""
