"""Faster CPU implementations of PyTorch modules, one per file. `capmake.backends.context` installs them."""
