"""A program without PyTorch."""

import numpy
from mpi4py import MPI

import tutti

with tutti.Communicator.from_mpi(MPI.COMM_WORLD) as comm:
    value = numpy.array([comm.rank + 1])
    comm.all_reduce(value)
    print(f"the sum is {value[0]}\n", end="")
