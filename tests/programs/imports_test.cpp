// `tutti imports`, and the warnings of `tutti run` that rest on it.

#include <gmock/gmock.h>
#include <tutti/config.h>

#include "programs/shell.hpp"
#include "support/temporary_file.hpp"

namespace tutti::test {
namespace {

using ::testing::HasSubstr;

TEST(Imports, OfEveryKnownPyTorchAreExported) {
  const Outcome outcome = run("", "tutti", "imports '" TUTTI_SOURCE_DIR "/tests/pytorch/imports.txt'");
  EXPECT_EQ(outcome.code, 0) << outcome.output;
  EXPECT_THAT(outcome.output, ::testing::ContainsRegex("has all [6-9][0-9] functions"));
}

TEST(Imports, ThatAreMissingAreNamedInAList) {
  const TemporaryFile list("nm.txt",
                           "  U ncclSend\r\n  U ncclFromTheFuture@V1\r\n  U ncclEpCombine # ncclComment\r\n");
  const Outcome outcome = run("", "tutti", fmt::format("imports '{}'", list.path));
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.output, HasSubstr("lacks: ncclFromTheFuture\n"));
  for (const char* path : {"/no/such/file", "/bin/sh"})
    EXPECT_EQ(run("", "tutti", fmt::format("imports {}", path)).code, 2) << path;
}

TEST(Imports, OfAnotherBackEndOrALaterVersionAreNamedInAWheelAndByRun) {
  const TemporaryFile script("train", "#!/usr/bin/env python3\nprint('ran')\n");
  const std::string package = script.folder + "/torch";
  std::filesystem::permissions(script.path, std::filesystem::perms::owner_all);
  std::filesystem::create_directories(package + "/lib");
  std::filesystem::copy_file(built("lib/libfuture_torch.so"), package + "/lib/libtorch_gpu.so");
  std::ofstream(package + "/__init__.py") << "raise SystemExit('imported')\n";
  const std::string wheel = script.folder + "/torch's.whl";
  ASSERT_EQ(shell(fmt::format(R"(python3 -m zipfile -c "{}" '{}')", wheel, package)).code, 0);

  const auto names_both = ::testing::AllOf(
      HasSubstr("lacks: ncclFromTheFuture\n"),
      HasSubstr(TUTTI_BACKEND_NVIDIA ? "needs the amd back end" : "needs the nvidia back end"));
  for (const std::string& path : {wheel, package, package + "/lib/libtorch_gpu.so"}) {
    const Outcome outcome = run("", "tutti", fmt::format(R"(imports "{}")", path));
    EXPECT_EQ(outcome.code, 1) << path;
    EXPECT_THAT(outcome.output, names_both);
  }
  const Outcome ran = run(fmt::format("env PYTHONPATH='{}'", script.folder), "tutti",
                          fmt::format("run -- env '{}'", script.path));
  EXPECT_EQ(ran.code, 0);
  EXPECT_THAT(ran.output, ::testing::AllOf(names_both, ::testing::EndsWith("ran\n")));
  EXPECT_EQ(run("", "tutti", fmt::format("run -- true '{}'", built("bin/all_reduce_perf"))).output, "");
}

}  // namespace
}  // namespace tutti::test
