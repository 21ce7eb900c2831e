"""WordLevel tokenizers, truecasing and language identification."""
