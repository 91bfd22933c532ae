"""The methods that estimate missing entries, one per file."""
