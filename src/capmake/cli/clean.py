"""Define `capmake clean`, which lists or deletes stale runs."""

import click

from capmake.cli.paths import CONFIG_PATH


@click.command(short_help="List old runs, or delete them.")
@click.option("--delete", "should_delete", is_flag=True, help="Delete the listed runs.")
def clean(should_delete: bool) -> None:
    """List the runs that the current directory's study no longer uses, with their size. Only --delete removes them."""
    from capmake.config.loader import read_config
    from capmake.execution.clean import RESULTS, delete_artifact, find_stale_artifacts

    planned_runs = None
    if CONFIG_PATH.exists() or not RESULTS.exists():
        _, plan = read_config(CONFIG_PATH)
        planned_runs = plan.runs
    artifacts = find_stale_artifacts(planned_runs)
    if not artifacts:
        click.echo("There are no old runs.")
        return

    total_bytes = 0
    for artifact in artifacts:
        if should_delete:
            delete_artifact(artifact)
        click.echo(f"{artifact.size_bytes / 1e6:>10,.1f} MB  {artifact.path}  {artifact.description}")
        total_bytes += artifact.size_bytes
    total_size = f"{total_bytes / 1e6:,.1f} MB"
    if should_delete:
        click.echo(f"Deleted {total_size}.")
    else:
        click.echo(f"`capmake clean --delete` would free {total_size}.")
