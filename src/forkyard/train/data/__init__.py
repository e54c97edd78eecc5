"""What is trained on: tasks, conversations and token sequences."""
