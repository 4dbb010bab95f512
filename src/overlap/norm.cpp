#include "overlap/norm.hpp"

#include "plan/epilogue.hpp"

namespace tutti {

void normalise(const Communicator& communicator, const Epilogue& norm, backend::Stream stream) {
  backend::launch(communicator.resources().device_comm, norm,
                  {plan_epilogue(communicator.machine(), norm), stream});
}

void sum_and_normalise(Communicator& communicator, const Collective& call, const Epilogue& norm,
                       backend::Stream stream) {
  Launcher& launcher = communicator.launcher();
  const auto fused = plan_all_reduce_norm(communicator.machine(), call, norm);
  communicator.flight_recorder().record(fused ? fused->fused.work.signature : signature_of(call));
  if (fused) return launcher.launch(*fused, stream);
  launcher.launch(call, stream);
  if (norm.rows != 0) normalise(communicator, norm, stream);
}

void all_reduce_norm(Communicator& communicator, const Epilogue& norm, ncclDataType_t type,
                     backend::Stream stream) {
  const Collective call{
      .in = norm.sum, .out = norm.sum, .count = norm.bytes() / kDataTypes.at(type).bytes, .type = type};
  const backend::DeviceScope scope(communicator.device());
  communicator.throw_if_stopped();
  if (communicator.contends_for(stream)) {  // on a shared queue, the kernel would block its peers' kernels
    communicator.launcher().add_dependency(stream, communicator.own_stream());
    sum_and_normalise(communicator, call, norm, communicator.own_stream());
    communicator.launcher().drain();
    communicator.launcher().add_dependency(communicator.own_stream(), stream);
  } else {
    sum_and_normalise(communicator, call, norm, stream);
  }
  communicator.throw_if_stopped();
}

}  // namespace tutti
