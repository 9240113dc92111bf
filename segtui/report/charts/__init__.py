"""What a chart shows. `tui/plot` draws it in a terminal, and `report/export/charts.py` as SVG."""
