"""Define the `capmake` command. Subcommands import their dependencies when they run, so that `--help` is fast."""

import logging
from typing import Any

import click

from capmake.cli.caption import caption
from capmake.cli.check import check
from capmake.cli.clean import clean
from capmake.cli.init import init
from capmake.cli.run import run
from capmake.cli.score import score
from capmake.errors import CapmakeError


class CommandGroup(click.Group):
    """Report expected errors as one-line messages, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CapmakeError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:  # click ends quietly, as `| head` expects
            raise
        except OSError as error:
            if error.filename:
                raise click.ClickException(f"{error.filename}: {error.strerror}") from None
            raise click.ClickException(str(error)) from None
        except click.UsageError as error:  # without the usage text before it
            raise click.UsageError(error.format_message()) from None


@click.group(
    cls=CommandGroup,
    commands=[init, check, run, clean, caption, score],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="capmake")
def main() -> None:
    """From captioned images and videos to trained captioning models and one report."""
    logging.basicConfig(format="%(message)s")
