"""Generic file readers (text, YAML, JSON Lines, zip) and validation, whose errors name a file and line."""
