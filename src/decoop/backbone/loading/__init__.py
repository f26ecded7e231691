"""From a backbone's name to its model and tokenizer."""
