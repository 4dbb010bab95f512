// One rank's part of the forward pass.
//
// Each half of a layer widens the hidden states into the rank's own columns, works on those alone, and
// narrows them again. That gives a partial sum, so there are two all-reduces a layer.
#pragma once

#include <vector>

#include "bert/model/communicator.hpp"
#include "bert/model/weights.hpp"

namespace tutti::bert {

/// What a pass does beside its GEMMs. One that leaves something out is good only for timing.
struct Steps {
  bool kernels = true;
  const Communicator* communicator = nullptr;
};

class Encoder {
 public:
  Encoder(const Checkpoint& checkpoint, const Share& share, const Batch& batch, const Plan& plan,
          const Queue& queue);

  /// It neither allocates device memory nor waits, so it can be captured.
  void enqueue(const Steps& steps) const;

  /// Those of the last pass, sequence by sequence.
  [[nodiscard]] std::vector<float> hidden_states() const;

 private:
  void attend(const Affine& qkv, const Steps& steps) const;
  void expand(const Affine& up, const Steps& steps) const;
  void contract(const Choice& gemm, const Rows& input, const Affine& linear, const Affine& norm,
                const Steps& steps) const;

  [[nodiscard]] Rows allocate(std::size_t count, std::size_t width);
  [[nodiscard]] Norm norm_of(const Affine& norm) const {
    return {norm.weight.get(), norm.bias.get(), epsilon_};
  }

  Queue queue_;
  Plan plan_;
  float epsilon_;
  Weights weights_;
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
