"""The two subjects of histories, each with its generator."""

from tests.simulation.applications.histories import generator as applications
from tests.simulation.histories import generator as lending

GENERATORS = {"lending": lending.generate, "applications": applications.generate}
