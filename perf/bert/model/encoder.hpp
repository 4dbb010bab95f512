// One rank's part of the forward pass.
//
// Each half of a layer widens the hidden states into the rank's own columns, works on those alone, and
// narrows them again. That gives a partial sum, so there are two all-reduces a layer.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "bert/model/communicator.hpp"
#include "bert/model/hook.hpp"
#include "bert/model/weights.hpp"

namespace tutti::bert {

/// For the two halves of every layer.
using Hooks = std::array<Hook, 2>;

/// What a pass does beside its GEMMs. One that leaves something out is good only for timing.
struct Steps {
  bool kernels = true;
  const Communicator* communicator = nullptr;
  std::shared_ptr<Hooks> hooks{};  ///< in place of the communicator's all-reduce and our LayerNorm
  Timeline* timeline = nullptr;
};

class Encoder {
 public:
  Encoder(const Checkpoint& checkpoint, const Share& share, const Batch& batch, const Plan& plan,
          const Queue& queue);
  /// For another batch, with the same weights.
  Encoder(const Encoder& other, const Batch& batch, const Plan& plan);

  /// The embeddings, each half of each layer, and a wait for the last.
  [[nodiscard]] std::size_t steps() const { return 2 * weights_->layers.size() + 2; }
  void enqueue(std::size_t step, const Steps& steps) const;

  /// The end of a half layer. They are counted from 0.
  [[nodiscard]] Contraction contraction(std::size_t half) const;

  /// Those of the last pass, sequence by sequence.
  [[nodiscard]] std::vector<float> hidden_states() const;

 private:
  Encoder(std::shared_ptr<const Weights> weights, float epsilon, const Batch& batch, const Plan& plan,
          const Queue& queue);

  void look_up() const;
  void attend(const Affine& qkv, const Steps& steps) const;
  void expand(const Affine& up, const Steps& steps) const;
  void contract(std::size_t half, const Steps& steps) const;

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

  std::vector<harness::Buffer> activations_;  ///< the memory of the rows below
  Rows hidden_;
  Rows qkv_;
  Rows scores_{};
  Rows context_;
  Rows expanded_;
  Rows update_;
};

}  // namespace tutti::bert
