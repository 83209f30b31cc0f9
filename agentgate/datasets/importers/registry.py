"""The list of importers. To add one, define an `Importer` in a module of this package and list it here."""

from agentgate.datasets.importers.agentura.importer import AGENTURA
from agentgate.datasets.importers.carousel.importer import AGENT_CAROUSEL

IMPORTERS = (AGENT_CAROUSEL, AGENTURA)
"""If several recognise a file, the first one imports it."""
