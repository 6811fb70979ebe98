"""Self-contained HTML reports, and the templates and charts that the fraud study and the service reuse."""
