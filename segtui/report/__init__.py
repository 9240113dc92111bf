"""What a run is shown as outside the dashboard: headless output, comparisons and exports."""
