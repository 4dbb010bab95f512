// The host back end's kernels: they run on the calling thread.
#pragma once

#include "kernels/host/proxy_hooks.hpp"
#include "kernels/host/vector_unit.hpp"
#include "layout/device_comm.hpp"
#include "layout/epilogue.hpp"
#include "layout/link_test.hpp"
#include "layout/quantized_work.hpp"
#include "layout/tile_wait.hpp"
#include "layout/work.hpp"

namespace tutti {

void run_kernel(const DeviceComm& comm, const Work& work, HostEnvironment environment, VectorUnit unit);
void run_kernel(const DeviceComm& comm, const Fusion& fusion, HostEnvironment environment, VectorUnit unit);
void run_kernel(const DeviceComm& comm, const Transfers& transfers, HostEnvironment environment,
                VectorUnit unit);
void run_kernel(const DeviceComm& comm, const Signal& signal, HostEnvironment environment, VectorUnit unit);
void run_kernel(const DeviceComm& comm, const AllReduceNorm& fused, HostEnvironment environment,
                VectorUnit unit);
void run_kernel(const DeviceComm& comm, const Epilogue& epilogue, HostEnvironment environment,
                VectorUnit unit);
void run_kernel(const DeviceComm& comm, const TileWait& wait, HostEnvironment environment, VectorUnit unit);
void run_kernel(const DeviceComm& comm, const QuantizedAllReduce& call, HostEnvironment environment,
                VectorUnit unit);
void run_kernel(const DeviceComm& comm, const LinkTest& test, HostEnvironment environment, VectorUnit unit);

}  // namespace tutti
