"""The ways of integrating latents out. `registry.py` lists them."""
