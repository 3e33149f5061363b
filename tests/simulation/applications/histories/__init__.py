"""What happens to a fleet and its repository, and the generator that draws it from a seed."""
