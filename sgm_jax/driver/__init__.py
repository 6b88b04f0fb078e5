"""Host: chunks, widths, devices and progress; `fit` and its result."""
