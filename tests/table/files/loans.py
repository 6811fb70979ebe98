"""One small table as CSV text, as worksheet rows, and as the frame that reading either must give."""

import polars as pl

LOANS_CSV = (
    "age,income,city,label\n31,1200.5,Rome,good\n45,,Oslo,bad\n28,980.25,,good\n52,15000.75,Rome,bad\n"
)
LOANS_DECIMAL_COMMA_CSV = LOANS_CSV.replace(",", ";").replace(".", ",")
LOANS_FRAME = pl.DataFrame(
    {
        "age": [31, 45, 28, 52],
        "income": [1200.5, None, 980.25, 15000.75],
        "city": ["Rome", "Oslo", None, "Rome"],
        "label": ["good", "bad", "good", "bad"],
    }
)
LOANS_SHEET_ROWS = [LOANS_FRAME.columns, *LOANS_FRAME.rows()]
