"""Plans each object's writes and removals, and the inventories that record them."""
