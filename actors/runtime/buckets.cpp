#include "actors/runtime/buckets.hpp"

#include <numeric>

#include <troupe/ops.hpp>

#include "engine/graph/node.hpp"

namespace troupe::detail {

Value sum_in_pairs(std::span<const Value> parts) {
  if (parts.size() == 1) return parts[0];
  const Value first = sum_in_pairs(parts.first(parts.size() / 2));
  return first + sum_in_pairs(parts.subspan(parts.size() / 2));
}

Buckets::Buckets(const std::vector<Value>& values, std::vector<TensorType> types)
    : types_(std::move(types)) {
  constexpr std::int64_t full_bytes = std::int64_t{256} << 10;
  std::vector<std::size_t> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t i) { return node_of(values[i]).id; });

  struct Open {
    std::size_t bucket;
    std::int64_t bytes = 0;
  };
  std::map<DType, Open> open;
  for (const std::size_t i : order) {
    const TensorType& type = types_[i];
    if (type.bytes() >= full_bytes) {
      members_.push_back({i});
      continue;
    }
    const auto [entry, is_new] = open.try_emplace(type.dtype, Open{members_.size()});
    if (is_new) members_.emplace_back();
    members_[entry->second.bucket].push_back(i);
    entry->second.bytes += type.bytes();
    if (entry->second.bytes >= full_bytes) open.erase(entry);
  }

  for (const std::vector<std::size_t>& members : members_) {
    std::vector<Value> parts;
    parts.reserve(members.size());
    for (const std::size_t i : members)
      parts.push_back(reshape(values[i], {types_[i].shape.size()}));
    vectors_.push_back(parts.size() == 1 ? parts[0] : concat(parts, 0));
  }
}

std::vector<Value> Buckets::unpack(const std::vector<Value>& vectors) const {
  std::vector<Value> values(types_.size());
  for (std::size_t bucket = 0; bucket < members_.size(); ++bucket) {
    std::int64_t end = 0;
    for (const std::size_t i : members_[bucket]) {
      const std::int64_t begin = std::exchange(end, end + types_[i].shape.size());
      const Value part = members_[bucket].size() == 1 ? vectors[bucket]
                                                      : slice(vectors[bucket], {{0, begin, end}});
      values[i] = reshape(part, types_[i].shape);
    }
  }
  return values;
}

}  // namespace troupe::detail
