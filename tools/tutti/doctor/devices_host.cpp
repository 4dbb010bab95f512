#include "doctor/exercises.hpp"

namespace tutti::doctor {

std::vector<Device> list_devices() { return {{.name = "CPU"}}; }

}  // namespace tutti::doctor
