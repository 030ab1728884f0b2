#include "io/arrays/elements.hpp"

#include <algorithm>

#include "engine/memory/ledger.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/storage.hpp"

namespace troupe::detail {

Tensor decode_elements(DType type, const Shape& shape,
                       const std::function<void(std::span<std::byte>)>& fill, Ledger* ledger) {
  Tensor raw = allocate_tensor({type, shape}, ledger, {"weights"});
  fill({static_cast<std::byte*>(mutable_data(raw)), raw.bytes().size()});
  if (type == boolean &&
      std::ranges::any_of(raw.bytes(), [](std::byte byte) { return byte > std::byte{1}; })) {
    fail(Errc::bad_format, "a boolean is neither 0 nor 1");
  }
  return raw;
}

}  // namespace troupe::detail
