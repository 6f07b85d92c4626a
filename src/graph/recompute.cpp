// Trades time for memory: the backward pass computes activations again.
