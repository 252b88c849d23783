"""One module for each section of the report. `capmake.report.page.SECTIONS` orders them."""
