"""Define `capmake check`, which validates a study's config and data."""

import logging

import click

from capmake.cli.paths import CONFIG_PATH


@click.command(short_help="Check a study's config and data.")
def check() -> None:
    """Check the config and data of the current directory's study, and print what a run will need."""
    from capmake.config.loader import read_config
    from capmake.data import declared_splits
    from capmake.execution.study_check import check_study

    declared_splits.log.setLevel(logging.INFO)  # it logs which column or directories gave the splits
    config, plan = read_config(CONFIG_PATH)
    for line in check_study(config, plan):
        click.echo(line)
