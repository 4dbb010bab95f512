// Fuzzes the inputs of `tutti audit`: archives, ELF files, bundles and the metadata of code objects.

#include "audit/builders.hpp"
#include "target.hpp"

namespace tutti::fuzz {

std::vector<std::string> seeds() {
  const std::vector<audit::Kernel> kernels{{.target = "gfx90a", .name = "first", .vgprs = 32},
                                           {.target = "gfx1201", .name = "second", .scratch = 16}};
  const std::string bundle = test::bundle(kernels);
  return {test::code_object({kernels[0]}), bundle, test::compressed(bundle),
          test::compressed(bundle, audit::Method::kZlib, 2),
          test::archive({test::library({bundle, bundle})})};
}

bool parse(std::string_view input) {
  try {
    require(!audit::read_kernels(input, {.spare_bytes = 1 << 20}).empty(), "no kernel, and no refusal");
    return true;
  } catch (const audit::AuditError&) {
    return false;
  }
}

}  // namespace tutti::fuzz
