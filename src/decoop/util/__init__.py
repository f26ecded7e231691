"""What any part may need: the console, files, optional packages, and importing a user's class."""
