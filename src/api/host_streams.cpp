// The entry points of tutti/stream.h. Built for the host back end only.

#include <tutti/stream.h>

#include "api/guard.hpp"
#include "backend/host/stream.hpp"
#include "backend/runtime.hpp"

using namespace tutti;
using namespace tutti::api;
using backend::HostStream;

ncclResult_t tuttiStreamCreate(tuttiStream_t* stream) {
  return guard(__func__, [&] {
    tuttiStream_t& result = required(stream, "stream");
    result = backend::create_stream().release();
  });
}

ncclResult_t tuttiStreamDestroy(tuttiStream_t stream) {
  return guard(__func__, [&] { delete HostStream::from(stream); });
}

ncclResult_t tuttiStreamSynchronize(tuttiStream_t stream) {
  return guard(__func__, [&] {
    if (backend::capture_id(stream) != 0) fail(ncclInvalidUsage, "a batch's body cannot wait for its stream");
    backend::end_of(stream).await();
  });
}

ncclResult_t tuttiStreamQuery(tuttiStream_t stream) {
  bool done = false;
  const ncclResult_t result = guard(__func__, [&] { done = backend::end_of(stream).reached(); });
  return result == ncclSuccess && !done ? ncclInProgress : result;
}

ncclResult_t tuttiStreamLaunchHostFunc(tuttiStream_t stream, void (*function)(void*), void* argument) {
  return guard(__func__, [&] {
    required(function, "function");
    backend::run_in(stream, [=] { function(argument); });
  });
}
