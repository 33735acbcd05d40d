"""Estimates of the Arm kernels' speed from llvm-mca's models, for a machine that has no Arm CPU."""
