"""The user's own data: reading it in batches, binding its streams to a model's inputs, and counting errors."""
