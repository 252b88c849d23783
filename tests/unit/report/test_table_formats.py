"""The CSV and LaTeX forms of the report's tables."""

import csv

from capmake.report.components import Table
from capmake.report.table_formats import format_csv_table, format_latex_table

TABLE = Table("a", "", "", [{"A_1": "=1+1", "N": -1.5}, {"A_1": "[x] \\input{y} 5% & $z<"}], {"N": "{:.1f}"})


def test_csv_escapes_formulas_but_not_negative_values():
    assert list(csv.reader(format_csv_table(TABLE).splitlines()))[1] == ["'=1+1", "-1.5"]


def test_latex_escapes_special_characters():
    latex = format_latex_table(TABLE)
    assert r"A\_1 & N \\" in latex
    assert r"{[}x] \textbackslash{}input\{y\} 5\% \& \$z\textless{} &" in latex
