// The pieces of a transfer that fall to one block.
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
        place_(ctx.block() - transfer.first_channel +
               (ctx.block() < transfer.first_channel ? comm.layout.channels() : 0)) {}

  [[nodiscard]] TUTTI_DEVICE std::uint32_t pieces() const {
    const std::uint32_t dealt = transfer_.pieces_per_stripe + (place_ < transfer_.extra_pieces ? 1 : 0);
    return place_ < transfer_.stripes ? dealt : 0;
  }

  // Of the block's n-th piece.
  [[nodiscard]] TUTTI_DEVICE std::uint64_t offset(std::uint32_t n) const {
    return (std::uint64_t{n} * transfer_.stripes + place_) * transfer_.piece;
  }
  [[nodiscard]] TUTTI_DEVICE std::uint32_t bytes(std::uint32_t n) const {
    return clip(offset(n), transfer_.piece, transfer_.bytes);
  }

 private:
  const Transfer& transfer_;
  std::uint32_t place_;  ///< among the transfer's channels; past `stripes` if the block has none
};

}  // namespace tutti
