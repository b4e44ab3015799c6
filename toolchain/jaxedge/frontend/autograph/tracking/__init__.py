"""What is known of each value while a function is traced."""
