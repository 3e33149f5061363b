"""Turns YAML files into validated `Document`s, whose errors name the file and line."""
