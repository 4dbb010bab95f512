// Running programs under Open MPI.
#pragma once

#include "programs/shell.hpp"
#include "support/test_comm.hpp"

namespace tutti::test {

inline std::string mpirun(int processes) {
  return fmt::format("mpirun --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader -np {}",
                     processes);
}

class MpiTest : public DeviceTest {
 protected:
  void SetUp() override {
    if (!TUTTI_PERF_MPI) GTEST_SKIP() << "needs Open MPI";
    DeviceTest::SetUp();
  }
};

}  // namespace tutti::test
