"""Information matrices, Cramér-Rao bounds and posterior diagnostics for PyMC models."""

import lazy_loader

# The list of the API is __init__.pyi. Each name is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
