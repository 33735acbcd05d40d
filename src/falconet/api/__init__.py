"""One file a command. Each composes the layers below; `falconet` exports their functions."""
