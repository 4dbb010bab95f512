#include "audit/metadata.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <nlohmann/json.hpp>
#include <utility>

#include "support/text.hpp"

namespace tutti::audit {
namespace {

constexpr std::string_view kScratchKey = ".private_segment_fixed_size";

constexpr auto kNumericFields = std::to_array<std::pair<std::string_view, std::uint64_t Kernel::*>>({
    {".vgpr_count", &Kernel::vgprs},
    {".agpr_count", &Kernel::agprs},
    {".sgpr_count", &Kernel::sgprs},
    {".vgpr_spill_count", &Kernel::vgpr_spills},
    {".sgpr_spill_count", &Kernel::sgpr_spills},
    {kScratchKey, &Kernel::scratch},
});

/// A SAX handler that extracts the kernels. Building a document tree would take many times the note's size,
/// and stack in proportion to its nesting.
///
///   {amdhsa.target: TRIPLE--TARGET, amdhsa.kernels: [{.name: NAME, .args: [{.value_kind: KIND}]}]}
class Collector final : public nlohmann::json::json_sax_t {
 public:
  Collector(const Limits& limits, std::vector<Kernel>& kernels) : limits_(limits), kernels_(kernels) {}

  [[nodiscard]] const std::string& target() const { return target_; }

  bool start_object(std::size_t /*size*/) override { return descend(); }
  bool start_array(std::size_t /*size*/) override { return descend(); }
  bool end_object() override { return ascend(); }
  bool end_array() override { return ascend(); }
  bool key(std::string& key) override {
    keys_.back() = std::move(key);
    return true;
  }

  bool string(std::string& text) override {
    if (keys_.size() == 1 && keys_.back() == "amdhsa.target") {
      target_ = std::move(text);
    } else if (at_field(".name")) {
      kernel_.name = std::move(text);
    } else if (in_kernels(kArgumentDepth) && keys_.back() == ".value_kind") {
      kernel_.hostcall = kernel_.hostcall || text == "hidden_hostcall_buffer";
    }
    return true;
  }
  bool number_unsigned(std::uint64_t number) override {
    for (const auto& [key, field] : kNumericFields) {
      if (at_field(key)) kernel_.*field = number;
    }
    has_scratch_ = has_scratch_ || at_field(kScratchKey);
    return boolean(number != 0);  // hand-written kernels give flags as numbers
  }
  bool boolean(bool flag) override {
    if (at_field(".uses_dynamic_stack")) kernel_.dynamic_stack = flag;
    return true;
  }
  bool number_integer(std::int64_t number) override {
    return number < 0 || number_unsigned(static_cast<std::uint64_t>(number));
  }
  bool number_float(double /*number*/, const std::string& /*text*/) override { return true; }
  bool binary(binary_t& /*bytes*/) override { return true; }
  bool null() override { return true; }

  bool parse_error(std::size_t offset, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    refuse("truncated or damaged: a code object's metadata stops being MessagePack at byte {}", offset);
  }

 private:
  static constexpr std::size_t kKernelDepth = 3;
  static constexpr std::size_t kArgumentDepth = 5;

  [[nodiscard]] bool in_kernels(std::size_t depth) const {
    return keys_.size() == depth && keys_.front() == "amdhsa.kernels";
  }
  [[nodiscard]] bool at_field(std::string_view key) const {
    return in_kernels(kKernelDepth) && keys_.back() == key;
  }

  bool descend() {
    if (keys_.size() == limits_.depth) refuse("metadata nests beyond the limit of {} levels", limits_.depth);
    keys_.emplace_back();
    return true;
  }
  bool ascend() {
    if (in_kernels(kKernelDepth)) keep_kernel();
    keys_.pop_back();
    return true;
  }

  void keep_kernel() {
    const std::string& name = kernel_.name;
    if (name.size() > limits_.name_bytes) {
      refuse("a kernel's name exceeds the limit of {} bytes", limits_.name_bytes);
    }
    if (name.empty() || std::ranges::any_of(name, [](unsigned char c) { return std::iscntrl(c) != 0; })) {
      refuse("damaged: a kernel has no name that can be printed");
    }
    if (!std::exchange(has_scratch_, false)) refuse("damaged: kernel {} does not state its scratch", name);
    if (kernels_.size() == limits_.kernels) refuse("its kernels exceed the limit of {}", limits_.kernels);
    kernels_.push_back(std::exchange(kernel_, {}));
  }

  const Limits& limits_;
  std::vector<Kernel>& kernels_;
  std::vector<std::string> keys_;  ///< the latest key of each open map; an empty one for an array
  std::string target_;
  Kernel kernel_;
  bool has_scratch_ = false;
};

std::string target_without_triple(std::string_view target) {
  constexpr std::size_t kMaxLength = 64;
  if (target.empty()) refuse("a code object names no target; those older than version 4 are not read");
  if (!consume(target, "amdgcn-amd-amdhsa--") || target.empty() || target.size() > kMaxLength ||
      target.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789:+-") != std::string_view::npos) {
    refuse("damaged: a code object's target is not of the form amdgcn-amd-amdhsa--gfx942");
  }
  return std::string(target);
}

}  // namespace

std::string read_metadata(Bytes note, const Limits& limits, std::vector<Kernel>& kernels) {
  const std::size_t first = kernels.size();
  Collector collector(limits, kernels);
  nlohmann::json::sax_parse(note.data(), note.data() + note.size(), &collector,
                            nlohmann::json::input_format_t::msgpack);
  std::string target = target_without_triple(collector.target());
  for (Kernel& kernel : std::span(kernels).subspan(first)) kernel.target = target;
  return target;
}

}  // namespace tutti::audit
