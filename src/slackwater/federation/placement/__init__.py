"""Which members an object may go to, whatever its kind, and how they are weighed and ranked."""
