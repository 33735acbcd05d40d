"""`python -m falconet` is the `falconet` command."""

import sys

from falconet.cli import main

if __name__ == "__main__":
    sys.exit(main())
