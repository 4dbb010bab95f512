// One rank's part of the forward pass.
//
// Each half of a layer (attention, feed-forward) is a column-parallel GEMM, work on the rank's own columns,
// and a row-parallel GEMM. The last gives a partial sum, so there are two all-reduces per layer.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "bert/model/communicator.hpp"
#include "bert/model/hook.hpp"
#include "bert/model/weights.hpp"

namespace tutti::bert {

/// The hooks of the attention half and of the feed-forward half, shared by all layers.
using Hooks = std::array<OverlapHook, 2>;

/// What a pass runs besides its GEMMs. A pass that omits kernels or communication is valid only for timing.
struct PassOptions {
  bool kernels = true;
  const Communicator* communicator = nullptr;
  std::shared_ptr<Hooks> hooks{};  ///< if set, replaces Communicator::sum() and add_and_normalise()
  Timeline* timeline = nullptr;
};

class Encoder {
 public:
  Encoder(const Checkpoint& checkpoint, const Share& share, const Batch& batch, const Plan& plan,
          const Queue& queue);
  /// An encoder for another batch that shares the weights of `other`.
  Encoder(const Encoder& other, const Batch& batch, const Plan& plan);

  /// One step for the embeddings, one per half layer, and one to wait for the last all-reduce.
  [[nodiscard]] std::size_t steps() const { return 2 * weights_->layers.size() + 2; }
  void enqueue(std::size_t step, const PassOptions& options) const;

  /// The operands of the row-parallel GEMM that ends half layer `half`, counted from 0.
  [[nodiscard]] RowParallelLinear row_parallel(std::size_t half) const;

  /// The output of the last pass, sequence by sequence.
  [[nodiscard]] std::vector<float> hidden_states() const;

 private:
  Encoder(std::shared_ptr<const Weights> weights, float epsilon, const Batch& batch, const Plan& plan,
          const Queue& queue);

  void look_up() const;
  void attend(const Affine& qkv, const PassOptions& options) const;
  void expand(const Affine& up, const PassOptions& options) const;
  void run_row_parallel(std::size_t half, const PassOptions& options) const;

  [[nodiscard]] Rows allocate(std::size_t count, std::size_t width);
  [[nodiscard]] Norm norm_of(const Affine& norm) const {
    return {norm.weight.get(), norm.bias.get(), epsilon_};
  }

  Queue queue_;
  Plan plan_;
  float epsilon_;
  std::shared_ptr<const Weights> weights_;
  harness::Buffer lookups_;
  harness::Buffer masks_;

  std::vector<harness::Buffer> activations_;  ///< owns the memory of the Rows below
  Rows hidden_;
  Rows qkv_;
  Rows scores_;
  Rows context_;
  Rows expanded_;
  Rows update_;
};

}  // namespace tutti::bert
