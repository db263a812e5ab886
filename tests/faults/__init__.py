"""What the two programs do when something around them breaks."""
