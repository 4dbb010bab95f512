#include "doctor/workloads.hpp"

#include <tutti/overlap.h>
#include <tutti/quantized.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "harness/rms_norm.hpp"

namespace tutti::doctor {
namespace {

CallData new_data(Workspace& workspace, harness::Case call) {
  call.ranks = workspace.rank().ranks();
  return {&workspace.numbers(call.type), call, workspace.next_seed()};
}

/// A call whose buffers are ready.
struct PreparedCall {
  CallData data;
  harness::CallArgs call_args;

  void issue() const {
    // Without ncclAllToAllv, the harness makes a group of sends and receives.
    harness::Api{.all_to_all_v = nullptr}.issue(data.call, data.numbers->size(), call_args);
  }
};

PreparedCall prepare(Workspace& workspace, const harness::Case& call) {
  const Rank& rank = workspace.rank();
  const CallData data = new_data(workspace, call);
  return {
      data,
      {rank.comm(), rank.number(), rank.stream(), workspace.add_input(call.type, data.input(rank.number())),
       workspace.add_output({data.call, data.output(rank.number())}), call.op}};
}

std::vector<PreparedCall> prepare_all(Workspace& workspace, const Calls& calls) {
  std::vector<PreparedCall> all;
  for (const harness::Case& call : calls) all.push_back(prepare(workspace, call));
  return all;
}

/// Whether the next rank's window is mapped. Registration is only a hint, so only a put reveals a failure.
bool can_put(const Workspace& workspace, ncclWindow_t window) {
  const Rank& rank = workspace.rank();
  ncclSimInfo_t unused = NCCL_SIM_INFO_INITIALIZER;
  check(ncclGroupStart());
  const ncclResult_t result =
      ncclPutSignal(workspace.memory(), 1, ncclUint8, (rank.number() + 1) % rank.ranks(), window, 0, 0, 0, 0,
                    rank.comm(), rank.stream());
  const ncclResult_t ended = ncclGroupSimulateEnd(&unused);  // launches nothing
  if (result == ncclInvalidUsage) return false;
  check(ended);
  return true;
}

/// Returns the windows by rank. They stay registered until the communicator is destroyed.
std::vector<ncclWindow_t> register_windows(Workspaces& workspaces) {
  const std::string transport = workspaces.first_rank().dump_entry("transport");
  if (transport != "peer memory") throw Unavailable("it needs peer memory, and the ranks use " + transport);
  std::vector<ncclWindow_t> windows(workspaces.size());
  workspaces.each([&](const Workspace& workspace) {
    ncclWindow_t& window = windows.at(workspace.rank().number());
    check(ncclCommWindowRegister(workspace.rank().comm(), workspace.memory(), Workspace::kBytes, &window,
                                 NCCL_WIN_DEFAULT));
    if (!can_put(workspace, window)) throw Unavailable("peers cannot map memory from ncclMemAlloc");
  });
  return windows;
}

void reduce_with_bias(Workspace& workspace, const harness::Case& call) {
  const Rank& rank = workspace.rank();
  const CallData data = new_data(workspace, call);
  const Elements bias = new_data(workspace, call).input(rank.number());
  Elements result = data.output(rank.number());
  for (std::size_t i = 0; i < result.size(); ++i)
    result[i] = data.numbers->reduce(ncclSum, std::array{result[i], bias[i]}, {});

  const std::byte* in = workspace.add_input(call.type, data.input(rank.number()));
  const std::byte* added = workspace.add_input(call.type, bias);
  std::byte* out = workspace.add_output({data.call, result});
  check(ncclAllReduceWithBias(in, out, call.count, call.type, ncclSum, rank.comm(), rank.stream(), added));
  workspace.verify();
}

void reduce_with_layer_norm(Workspace& workspace, const harness::Case& row) {
  constexpr std::size_t kRows = 9;
  const Rank& rank = workspace.rank();
  const CallData data = new_data(workspace, {.count = kRows * row.count, .type = row.type});
  const harness::Numbers& numbers = *data.numbers;
  NormOperands operands{.residual = new_data(workspace, data.call).input(0),
                        .bias = new_data(workspace, row).input(0)};
  for (std::size_t i = 0; i < row.count; ++i) {
    operands.scale.push_back(numbers.encode(1 + static_cast<double>(i % 5) / 4));
    operands.shift.push_back(numbers.encode(static_cast<double>(i % 3) - 1));
  }
  // Two units in the last place, or what sums in fp32 lose.
  const double tolerance = std::max(std::ldexp(1, 2 - numbers.digits()), 1e-4);

  std::byte* matrix = workspace.add_input(row.type, data.input(rank.number()));
  const tuttiLayerNorm_t norm{
      .out = workspace.add_output(
          {data.call, layer_norm(numbers, data.output(rank.number()), operands), tolerance}),
      .bias = workspace.add_input(row.type, operands.bias),
      .residual = workspace.add_input(row.type, operands.residual),
      .scale = workspace.add_input(row.type, operands.scale),
      .shift = workspace.add_input(row.type, operands.shift),
      .epsilon = NormOperands::kEpsilon};
  check(tuttiAllReduceLayerNorm(matrix, kRows, row.count, row.type, &norm, rank.comm(), rank.stream()));
  workspace.verify();
}

/// Each rank has the same whole steps times 1 or 2, and these factors add up to a power of two. So every
/// scale is exact, and so is the sum but for the last bits of a float.
void reduce_quantized(Workspace& workspace, const harness::Case& call, int bits) {
  const Rank& rank = workspace.rank();
  const CallData data = new_data(workspace, call);
  const auto total = static_cast<int>(std::bit_ceil(static_cast<unsigned>(rank.ranks())));
  const int factor = rank.number() < total - rank.ranks() ? 2 : 1;
  const std::byte* in = workspace.add_input(call.type, whole_steps(data, bits, factor));
  std::byte* out = workspace.add_output({data.call, whole_steps(data, bits, total), 1e-6});
  check(tuttiAllReduceQuantized(in, out, call.count, call.type, bits, rank.comm(), rank.stream()));
  workspace.verify();
}

/// The result is fp8 if the matrix is float.
void reduce_with_rms_norm(Workspace& workspace, const harness::Case& row) {
  using harness::RmsNormProblem;
  constexpr std::size_t kRows = 9;
  const Rank& rank = workspace.rank();
  const bool fp8 = row.type == ncclFloat;
  const RmsNormProblem problem({.ranks = rank.ranks(),
                                .rows = kRows,
                                .columns = row.count,
                                .type = row.type,
                                .output = fp8 ? tuttiNormFp8Static : tuttiNormUnquantized,
                                .first_row = workspace.next_seed() % 100'000},
                               false);
  const harness::Numbers& numbers = workspace.numbers(row.type);
  const auto elements_of = [&](const RmsNormProblem::Bytes& bytes) {
    Elements elements(bytes.size() / numbers.size());
    for (std::size_t i = 0; i < elements.size(); ++i) elements[i] = numbers.load(bytes.data(), i);
    return elements;
  };
  const auto add_input = [&](const RmsNormProblem::Bytes& bytes) {
    return workspace.add_input(row.type, elements_of(bytes));
  };
  const auto call_of = [&](ncclDataType_t type) {
    return new_data(workspace, {.count = kRows * row.count, .type = type}).call;
  };

  const harness::Numbers& out_numbers = workspace.numbers(fp8 ? ncclFloat8e4m3 : row.type);
  Expectation out{call_of(out_numbers.type()), {}, std::ldexp(1, 2 - out_numbers.digits())};
  for (const double value : problem.normalised())
    out.elements.push_back(out_numbers.encode(fp8 ? value / RmsNormProblem::kStaticScale : value));
  std::byte* scale =
      workspace.add_input(ncclFloat, {workspace.numbers(ncclFloat).encode(RmsNormProblem::kStaticScale)});
  const tuttiRmsNorm_t norm = problem.arguments(
      {.out = workspace.add_output(out),
       .residual_out = workspace.add_output({call_of(row.type), elements_of(problem.new_residual())}),
       .residual = add_input(problem.residual()),
       .weight = add_input(problem.weight()),
       .scales = reinterpret_cast<float*>(scale)});
  check(tuttiAllReduceRmsNorm(add_input(problem.input(rank.number())), kRows, row.count, row.type, &norm,
                              rank.comm(), rank.stream()));
  workspace.verify();
}

}  // namespace

void run_one_by_one(Workspace& workspace, const Calls& calls) {
  for (const harness::Case& call : calls) {
    prepare(workspace, call).issue();
    workspace.verify();
  }
}

void run_calls(Workspaces& workspaces, const Calls& calls) {
  workspaces.each([&](Workspace& workspace) { run_one_by_one(workspace, calls); });
}

void run_in_group(Workspaces& workspaces, const Calls& calls) {
  workspaces.each([&](Workspace& workspace) {
    const std::vector<PreparedCall> all = prepare_all(workspace, calls);
    check(ncclGroupStart());
    for (const PreparedCall& call : all) call.issue();
    check(ncclGroupEnd());
    workspace.verify();
  });
}

void run_in_graph(Workspaces& workspaces, const Calls& calls) {
  constexpr int kReplays = 3;
  if (!harness::kOnGpu) throw Unavailable("the host back end has no graphs");
  // Instantiating or destroying a graph may synchronize the device, so both happen while no rank has
  // a kernel in flight.
  std::vector<harness::Graph> graphs(workspaces.size());
  workspaces.each([&](Workspace& workspace) {
    const std::vector<PreparedCall> all = prepare_all(workspace, calls);
    harness::begin_capture(workspace.rank().stream());
    for (const PreparedCall& call : all) call.issue();
    graphs.at(workspace.rank().number()) = harness::end_capture(workspace.rank().stream())();
    workspace.clear();
  });
  workspaces.each([&](Workspace& workspace) {
    for (int replay = 0; replay < kReplays; ++replay) {
      prepare_all(workspace, calls);  // at the same addresses
      graphs.at(workspace.rank().number())(workspace.rank().stream());
      workspace.verify();
    }
  });
}

void run_registered(Workspaces& workspaces, const Calls& calls) {
  register_windows(workspaces);
  run_calls(workspaces, calls);
}

void run_as_puts(Workspaces& workspaces, const Calls& calls) {
  const std::vector<ncclWindow_t> windows = register_windows(workspaces);
  std::vector<harness::CallArgs> args_by_rank(workspaces.size());
  for (const harness::Case& call : calls) {
    // A put does not wait for its target, so all ranks prepare first.
    workspaces.each([&](Workspace& workspace) {
      args_by_rank.at(workspace.rank().number()) = prepare(workspace, call).call_args;
    });
    workspaces.each([&](Workspace& workspace) {
      const int ranks = workspace.rank().ranks();
      const harness::CallArgs& call_args = args_by_rank.at(workspace.rank().number());
      const auto offset = static_cast<std::size_t>(call_args.out - workspace.memory());
      check(ncclPutSignal(call_args.in, call.count, call.type, (call_args.rank + 1) % ranks,
                          windows.at(call_args.rank), offset, 0, 0, 0, call_args.comm, call_args.stream));
      ncclWaitSignalDesc_t wanted{.opCnt = 1, .peer = (call_args.rank + ranks - 1) % ranks};
      check(ncclWaitSignal(1, &wanted, call_args.comm, call_args.stream));
      workspace.verify();
    });
  }
}

void run_with_bias(Workspaces& workspaces, const Calls& calls) {
  workspaces.each([&](Workspace& workspace) {
    for (const harness::Case& call : calls) reduce_with_bias(workspace, call);
  });
}

void run_with_layer_norm(Workspaces& workspaces, const Calls& calls) {
  workspaces.each([&](Workspace& workspace) {
    for (const harness::Case& row : calls) reduce_with_layer_norm(workspace, row);
  });
}

void run_quantized(Workspaces& workspaces, const Calls& calls) {
  workspaces.each([&](Workspace& workspace) {
    for (const harness::Case& call : calls) {
      for (const int bits : {8, 4}) reduce_quantized(workspace, call, bits);
    }
  });
}

void run_with_rms_norm(Workspaces& workspaces, const Calls& calls) {
  workspaces.each([&](Workspace& workspace) {
    for (const harness::Case& row : calls) reduce_with_rms_norm(workspace, row);
  });
}

}  // namespace tutti::doctor
