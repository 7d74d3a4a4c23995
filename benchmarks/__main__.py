"""`python -m benchmarks`."""

import sys

from benchmarks.cli import main

# A terminal that cannot show µ should not end a run.
sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
sys.exit(main())
