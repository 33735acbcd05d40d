"""Compiled models: the cache of their code, their threads, and the call into them."""
