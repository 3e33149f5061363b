"""Everything that writes to a cluster. No Pulumi here: the provider is a thin wrapper round these."""
