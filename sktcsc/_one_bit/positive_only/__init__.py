"""The fit to known facts alone, in which every unlisted cell counts as a negative."""
