// A stripe: the pieces of a point-to-point transfer that one block moves.
#pragma once

#include <cstdint>

#include "device/context.hpp"
#include "layout/device_comm.hpp"
#include "layout/work.hpp"
#include "support/math.hpp"
#include "support/portable.hpp"

namespace tutti {

class Stripe {
 public:
  template <Context Ctx>
  TUTTI_DEVICE Stripe(Ctx& ctx, const DeviceComm& comm, const Transfer& transfer)
      : transfer_(transfer),
        index_(ctx.block() - transfer.first_channel +
               (ctx.block() < transfer.first_channel ? comm.layout.channels() : 0)) {}

  [[nodiscard]] TUTTI_DEVICE std::uint32_t pieces() const {
    const std::uint32_t count = transfer_.pieces_per_stripe + (index_ < transfer_.extra_pieces ? 1 : 0);
    return index_ < transfer_.stripes ? count : 0;
  }

  // The offset and the size of the block's n-th piece.
  [[nodiscard]] TUTTI_DEVICE std::uint64_t offset(std::uint32_t n) const {
    return (std::uint64_t{n} * transfer_.stripes + index_) * transfer_.piece;
  }
  [[nodiscard]] TUTTI_DEVICE std::uint32_t bytes(std::uint32_t n) const {
    return clip(offset(n), transfer_.piece, transfer_.bytes);
  }

 private:
  const Transfer& transfer_;
  std::uint32_t index_;  ///< among the transfer's stripes; `stripes` or more if the block has none
};

}  // namespace tutti
