"""The paper's ADMM, on sparse codes and the backend protocol."""
