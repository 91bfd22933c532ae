"""The additive terms of the model: offsets and low-rank tensors."""
