"""The example plug-ins of the documentation."""

import re

from paths import PROJECT


def write_example_plugin(filename, directory):
    """Write the documented code block whose first line is `# FILENAME` into `directory`, and return its path."""
    text = (PROJECT / "docs/extending.md").read_text()
    (source,) = re.findall(rf"```python\n(# {re.escape(filename)}\n.*?)```", text, re.DOTALL)
    path = directory / filename
    path.write_text(source)
    return path
