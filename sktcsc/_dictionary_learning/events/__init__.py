"""Events: one entry for each occurrence of an atom in a sample."""
