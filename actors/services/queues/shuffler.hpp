#pragma once

#include <utility>

#include "kernels/cpu/random.hpp"

namespace troupe::detail {

/// Takes random elements out of a buffer. The order is deterministic: it depends only on the random
/// stream and on the order in which the elements entered the buffer.
class Shuffler {
 public:
  explicit Shuffler(kernels::RandomStream stream) : stream_(stream) {}

  template <class Buffer>
  typename Buffer::value_type take_from(Buffer& buffer) {
    std::swap(buffer[kernels::random_below(stream_, draws_++, buffer.size())], buffer.back());
    auto taken = std::move(buffer.back());
    buffer.pop_back();
    return taken;
  }

 private:
  kernels::RandomStream stream_;
  kernels::Index draws_ = 0;
};

}  // namespace troupe::detail
