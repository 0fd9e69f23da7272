"""Reading runs: show, diff, the HTML page, import and export."""
