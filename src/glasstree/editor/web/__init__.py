"""The editor's page and its HTTP routes. The page displays what Python computes, and has no tree logic."""
