"""Write the report, and the archive of its tables and figures."""

from pathlib import Path
from typing import Any

from capmake.config import check_config
from capmake.report.page import write_page
from capmake.report.results import Results


def write_report(raw_config: dict[str, Any], output_path: Path, archive: Path) -> None:
    """Read the results beside `output_path`. `raw_config` is the config before validation."""
    results = Results(*check_config(raw_config), output_path.parent)
    write_page(results, raw_config, output_path, archive)
