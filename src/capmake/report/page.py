"""Assemble the report's sections and render the HTML template, which escapes all text."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import yaml

from capmake.report.browser import build_browser_data
from capmake.report.components import build_section
from capmake.report.files import write_section_files
from capmake.report.findings import build_findings
from capmake.report.results import Results
from capmake.report.sections.curves import build_curves
from capmake.report.sections.distributions import build_distributions
from capmake.report.sections.drop_worst import build_drop_worst
from capmake.report.sections.gains import build_gains
from capmake.report.sections.gaming import build_gaming
from capmake.report.sections.memorization import build_memorization
from capmake.report.sections.provenance import build_provenance
from capmake.report.sections.scores import build_scores
from capmake.report.sections.sweeps import build_sweeps
from capmake.utils.files import write_text

# In page order: the HTML id, the title, and the function that yields the section's tables and charts.
SECTIONS = [
    ("scores", "Scores", build_scores),
    ("curves", "Learning curves", build_curves),
    ("sweeps", "Sweeps", build_sweeps),
    ("distributions", "Distributions", build_distributions),
    ("gains", "Effect of policy-gradient training", build_gains),
    ("gaming", "Reward gaming and diversity", build_gaming),
    ("dropped", "Drop-worst", build_drop_worst),
    ("memory", "Memorisation", build_memorization),
]


def write_page(results: Results, raw_config: dict[str, Any], output_path: Path, archive_path: Path) -> None:
    """Write the report to `output_path`, and its tables and charts into and beside `archive_path`."""
    sections = []
    for name, title, build_components in SECTIONS:
        section = build_section(name, title, build_components(results))
        if section.tables or section.charts:
            sections.append(section)
    provenance = build_section("provenance", "Provenance", build_provenance(results))
    page = _load_template().render(
        study=results.study,
        findings=build_findings(results),
        sections=sections,
        provenance=provenance,
        styles=results.styles,
        browser=build_browser_data(results),
        config=yaml.safe_dump(raw_config, sort_keys=False, allow_unicode=True, default_flow_style=None, width=110),
    )
    write_section_files([*sections, provenance], archive_path)
    write_text(output_path, page)


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = _encode_base64
    return environment.get_template("report.html")


def _encode_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
