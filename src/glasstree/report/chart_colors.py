"""The colors of the charts in the reports and on the Monitor page."""

# Blue, orange and green are from the Okabe-Ito palette, which is safe for color-blind readers.
BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
GRAY = "#767f88"
TEXT_COLOR = "#30373e"
GRID_COLOR = "#e8ebee"
