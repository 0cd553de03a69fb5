"""What modellers write against."""
