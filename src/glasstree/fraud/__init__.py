"""The rare-event study: from a table to a tuned tree, an alert threshold and a held-out report.

``study.run_study`` lists the steps in order.
"""
