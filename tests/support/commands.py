"""Call the `capmake` command in this process."""

from click.testing import CliRunner

from capmake.cli import main


def run_command(*arguments, status=0):
    """Invoke the CLI with `arguments`, assert that it exits with `status`, and return Click's result."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
