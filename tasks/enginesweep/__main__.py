"""`python -m enginesweep`."""

from enginesweep.cli.main import main

main()
