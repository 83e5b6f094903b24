"""The front end for torch arguments. Its modules import PyTorch, so they load on first use."""
