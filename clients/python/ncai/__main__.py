"""`python -m ncai`."""

from ncai.cli import main

main()
