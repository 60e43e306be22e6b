"""Pages: self-contained HTML with charts drawn on the server, and no script."""
