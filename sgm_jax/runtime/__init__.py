"""Plans, chunks, devices and retries. Nothing here knows any statistics."""
