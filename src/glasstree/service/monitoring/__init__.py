"""Statistics on the stored decisions: label counts, precision and recall, drift, alarms and metrics."""
