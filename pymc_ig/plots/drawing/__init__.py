"""What ArviZ's backends lack, one module per library, each with the same names.

Sizes are in pixels, at 100 to the inch.

- `MARKERS`, `marker_size`, `font_size`: shapes and sizes in the terms of ArviZ's backend.
- `LINE`, `TEXT`: keywords for every line and every text.
- `literal`: a string that the library will not read as markup or mathematics.
- `figure_defaults`, `spacing`, `arrange`: size and margins of a new figure.
- `set_axis`, `points`, `legend`, `heatmap`: drawing.
- `highest`: the largest y drawn so far.
"""
