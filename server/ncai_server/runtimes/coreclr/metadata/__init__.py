"""What an assembly and its portable PDB say of its methods. All of it is untrusted."""

from ncai_server.runtimes.coreclr.metadata.assembly import Assembly
from ncai_server.runtimes.coreclr.metadata.pdb import Pdb, Place, Point
from ncai_server.runtimes.coreclr.metadata.spans import BadMetadataError

__all__ = ["Assembly", "BadMetadataError", "Pdb", "Place", "Point"]
