"""What a fit returns: its fields, views, refit and stored form."""
