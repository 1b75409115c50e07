"""Scripts that train the learned verifier and fit the confidence. They are not in the wheel."""
