"""One file an operation. Each kernel is written once, over the interface in targets.base."""
