#include <set>

#include <troupe/ops.hpp>
#include <troupe/rl/spaces.hpp>

#include "actors/jobs/rl/spaces.hpp"
#include "engine/ops/bits.hpp"
#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "kernels/core/bytes.hpp"

namespace troupe::rl {

using namespace detail;

ObservationParts::ObservationParts(std::vector<ObservationPart> parts) : parts_(std::move(parts)) {
  std::set<std::string_view> names;
  for (const ObservationPart& part : parts_) {
    const auto require = [&](bool holds, const char* need) {
      if (!holds) fail(Errc::invalid_argument, "the observation \"{}\" needs {}", part.name, need);
    };
    require(!part.name.empty() && names.insert(part.name).second, "a name of its own");
    require(part.type.shape.size() > 0, "a known shape that is not empty");
    if (part.categories.empty()) continue;
    require(part.type.dtype == i64 && std::ssize(part.categories) == part.type.shape.size(),
            "to be i64, with categories for each element or for none");
    require(std::ranges::min(part.categories, {}, &Categories::count).count > 0,
            "at least one category for each element");
  }
}

TensorType ObservationParts::type() const {
  Index bytes = 0;
  for (const ObservationPart& part : parts_) bytes += part.type.bytes();
  return {u8, {bytes}};
}

Tensor ObservationParts::pack(const NamedTensors& parts) const {
  for (const auto& [name, value] : parts) {
    if (std::ranges::count(parts_, name, &ObservationPart::name) == 0)
      fail(Errc::not_found, "the observation has no part \"{}\"", name);
  }
  return Tensor::generate<std::uint8_t>(type().shape, [&](std::span<std::uint8_t> packed) {
    std::byte* out = std::as_writable_bytes(packed).data();
    for (const ObservationPart& part : parts_) {
      const auto found = parts.find(part.name);
      if (found == parts.end()) fail(Errc::not_found, "the observation lacks \"{}\"", part.name);
      require_type(part.name, found->second, part.type);
      out = kernels::copy_bytes(found->second.bytes(), out);
    }
  });
}

std::vector<NamedValue> ObservationParts::unpack(const Arg& rows) const {
  if (rows.dtype() != u8 || rows.rank() != 2 || rows.shape()[1] != type().shape[0])
    fail(Errc::shape_mismatch, "packed observations are rows of {}, not {}", type(), rows.type());
  std::vector<NamedValue> values;
  Index end = 0;
  for (const ObservationPart& part : parts_) {
    const Index begin = std::exchange(end, end + part.type.bytes());
    const Value bytes = slice(rows, {{.axis = 1, .begin = begin, .end = end}});
    values.push_back({part.name, reshape(from_bytes(bytes, part.type.dtype),
                                         with_rows(any_dim, part.type.shape))});
  }
  return values;
}

}  // namespace troupe::rl
