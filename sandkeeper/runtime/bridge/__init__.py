"""What the image's own Python runs."""
