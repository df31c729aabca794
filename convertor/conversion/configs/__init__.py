"""--config: a config file supplies the data and its settings, and the flags override them."""
