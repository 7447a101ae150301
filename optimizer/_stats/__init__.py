"""What is known of tensors, and what that predicts of joins over them."""
