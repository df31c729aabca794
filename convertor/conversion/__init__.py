"""The plan of a conversion, and the commands built on it: reading, writing, running and comparing."""
