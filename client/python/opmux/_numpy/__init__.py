"""The front end for NumPy arguments: a tracer that needs no PyTorch."""
