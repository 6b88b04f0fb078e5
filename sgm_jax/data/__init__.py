"""Host: input checks, diagnostics and tables on disk."""
