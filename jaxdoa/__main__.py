"""`python -m jaxdoa`."""

from jaxdoa.cli import main

main()
