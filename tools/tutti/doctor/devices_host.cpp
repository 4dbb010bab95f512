// list_devices() for the host back end.
#include "doctor/exercises.hpp"

namespace tutti::doctor {

std::vector<Device> list_devices() { return {{.name = "CPU"}}; }

}  // namespace tutti::doctor
