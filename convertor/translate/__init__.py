"""Translation between dialects."""
