"""The information geometry of families of distributions, on arrays. Knows nothing of PyMC."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
