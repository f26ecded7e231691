"""The web page on which a person corrects predicted labels."""
