"""The translation for a format that is `trainable`: it keeps what training needs, where an export folds it away."""
