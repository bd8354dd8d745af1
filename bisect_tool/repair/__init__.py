"""The loop of `fix` and `convert`: judge a model, cure its first fault, and go round."""
