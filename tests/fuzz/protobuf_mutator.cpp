#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <random>
#include <string>
#include <vector>

// Changes one field of a protocol buffer, at any depth, and mends the lengths around it. A change
// of bytes alone hardly ever leaves a model that can be parsed. It knows no schema.

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace troupe::fuzz {
namespace {

using Wire = protozero::pbf_wire_type;

struct Field {
  std::uint32_t tag;
  Wire wire;
  std::uint64_t number = 0;
  std::string bytes{};
};

using Fields = std::vector<Field>;

/// None, if it is no message.
Fields fields_of(const std::string& message) {
  Fields fields;
  try {
    for (protozero::pbf_reader in(message); in.next();) {
      Field& field = fields.emplace_back(Field{in.tag(), in.wire_type()});
      switch (field.wire) {
        case Wire::varint: field.number = in.get_uint64(); break;
        case Wire::fixed32: field.number = in.get_fixed32(); break;
        case Wire::fixed64: field.number = in.get_fixed64(); break;
        default: field.bytes = in.get_bytes();
      }
    }
  } catch (const protozero::exception&) {
    return {};
  }
  return fields;
}

std::string message_of(const Fields& fields) {
  std::string message;
  protozero::pbf_writer out(message);
  for (const Field& field : fields) {
    switch (field.wire) {
      case Wire::varint: out.add_uint64(field.tag, field.number); break;
      case Wire::fixed32: out.add_fixed32(field.tag, field.number); break;
      case Wire::fixed64: out.add_fixed64(field.tag, field.number); break;
      default: out.add_bytes(field.tag, field.bytes);
    }
  }
  return message;
}

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  std::string mutated(std::string message) {
    Fields fields = fields_of(message);
    if (fields.empty() || below(40) == 0) return with_other_bytes(std::move(message));
    const auto field = fields.begin() + pick(fields);
    if (const auto choice = below(24); choice == 0) {
      fields.erase(field);
    } else if (choice == 1) {
      fields.insert(field, Field(*field));
    } else if (choice == 2) {  // Such as another name.
      field->bytes = fields[pick(fields)].bytes;
    } else if (field->wire == Wire::length_delimited) {
      field->bytes = mutated(std::move(field->bytes));
    } else {
      field->number = field->wire == Wire::varint ? integer(field->number) : real_bits();
    }
    return message_of(fields);
  }

  /// With a field of `other`, from the same place in the schema, added or in place of its own.
  std::string crossed(const std::string& message, const std::string& other) {
    Fields fields = fields_of(message);
    const Fields gifts = fields_of(other);
    if (fields.empty() || gifts.empty()) return other;
    const Field& gift = gifts[pick(gifts)];
    std::vector<Field*> peers;
    for (Field& field : fields) {
      if (field.tag == gift.tag && field.wire == gift.wire) peers.push_back(&field);
    }
    if (peers.empty() || below(8) == 0) {
      fields.push_back(gift);
    } else if (Field& peer = *peers[below(peers.size())]; below(8) == 0 || gift.bytes.empty()) {
      peer = gift;
    } else {
      peer.bytes = crossed(peer.bytes, gift.bytes);
    }
    return message_of(fields);
  }

 private:
  std::uint64_t below(std::uint64_t count) { return random_() % count; }

  /// A larger field has more to change.
  std::ptrdiff_t pick(const Fields& fields) {
    std::vector<std::size_t> weights(fields.size());
    std::ranges::transform(fields, weights.begin(), [](auto& one) { return 4 + one.bytes.size(); });
    return std::discrete_distribution<std::ptrdiff_t>(weights.begin(), weights.end())(random_);
  }

  std::uint64_t integer(std::uint64_t old) {
    switch (below(6)) {
      case 0: return old + below(5) - 2;
      case 1: return (std::uint64_t{1} << below(64)) - below(2);
      case 2: return -(std::uint64_t{1} << below(64));
      case 3: return below(24);
      default: return below(7) - 2;
    }
  }

  /// Of an f32 that is often a power of two, or an infinity.
  std::uint64_t real_bits() {
    const std::array<std::uint64_t, 4> exponents{0, 255, below(256), 124 + below(8)};
    return (below(2) << 31U) | (exponents.at(below(4)) << 23U) | (below(2) * below(1U << 23U));
  }

  std::string with_other_bytes(std::string bytes) {
    const std::size_t size = bytes.size();
    if (const std::size_t width = 4 << below(2); size > 0 && size % width == 0 && below(2) == 0) {
      const std::uint64_t element = width == 8 || below(2) == 0 ? integer(0) : real_bits();
      std::memcpy(&bytes[width * below(size / width)], &element, width);
      return bytes;
    }
    bytes.resize(size + 16);
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, size + 16));
    return bytes;
  }

  std::mt19937_64 random_;
};

}  // namespace
}  // namespace troupe::fuzz

// NOLINTBEGIN(readability-identifier-naming)

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t most,
                                               unsigned seed) {
  return troupe::fuzz::Mutator(seed).mutated({data, size}).copy(data, most);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const char* data, std::size_t size,
                                                 const char* other, std::size_t other_size,
                                                 char* out, std::size_t most, unsigned seed) {
  return troupe::fuzz::Mutator(seed).crossed({data, size}, {other, other_size}).copy(out, most);
}

// NOLINTEND(readability-identifier-naming)
