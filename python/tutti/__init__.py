"""GPU collectives for NumPy, CuPy, PyTorch and DLPack arrays. Importing this loads neither the library nor PyTorch."""

from tutti._library import Error, Result, backend, library_path
from tutti.communicator import Communicator, group, unique_id

__all__ = ["Communicator", "Error", "Result", "backend", "group", "library_path", "unique_id"]
