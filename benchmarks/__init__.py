"""Speed and quality, each figure beside a yardstick from the same run. `make bench` runs them all."""
