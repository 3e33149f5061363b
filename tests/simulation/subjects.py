"""The two subjects of histories, each with its generator and its written histories."""

from tests.simulation.applications.histories import generator as applications
from tests.simulation.applications.histories.written import WRITTEN as OF_APPLICATIONS
from tests.simulation.histories import generator as lending
from tests.simulation.histories.written import WRITTEN as OF_LENDING

WRITTEN = OF_LENDING | OF_APPLICATIONS
GENERATORS = {"lending": lending.generate, "applications": applications.generate}
