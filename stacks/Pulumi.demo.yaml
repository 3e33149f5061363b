# Pulumi's own settings for the stack. The fleet is declared in demo/fleet.yaml.
config: {}
