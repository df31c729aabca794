"""The vocabularies that a node's operator can belong to."""
