"""`python -m capmake` is the `capmake` command."""

from capmake.cli import main

main(prog_name="capmake")
