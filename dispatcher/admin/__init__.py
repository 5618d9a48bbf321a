"""What works with the daemon stopped."""
