"""The canonical dialect: what each of CNTK's computation nodes means."""
