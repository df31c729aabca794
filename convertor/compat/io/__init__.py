"""`cntk.io`: minibatches from data files, which the data plugins read."""
