"""Speed beside other libraries, and accuracy beside the bound. Run `python -m benchmarks`."""
