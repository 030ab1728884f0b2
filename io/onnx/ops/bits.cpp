#include "engine/ops/bits.hpp"

#include "io/onnx/layout.hpp"

namespace troupe::detail::onnx {
namespace {

using kernels::Bitwise;

Converter bitwise_converter(Bitwise kind) {
  return {
      .convert = [kind](const Call& call) -> Results { return {bitwise(kind, call[0], call[1])}; },
      .is_elementwise = true};
}

Results bits_inverted(const Call& call) {
  require(is_integer(call[0].dtype()), "it takes integers");
  return {0 - call[0] - 1};  // In two's complement, and with integers that wrap around.
}

Results bits_shifted(const Call& call) {
  const std::string_view direction = call.choice("direction", {"", "LEFT", "RIGHT"});
  require(!direction.empty(), "it needs a direction");
  return {
      bitwise(direction == "LEFT" ? Bitwise::shift_left : Bitwise::shift_right, call[0], call[1])};
}

kernels::CodePacking packing_of(const Call& call) {
  const bool has_bits = call.find("bits") != nullptr;
  require(has_bits == (call.find("radix") == nullptr) &&
              has_bits == (call.find("group_size") == nullptr),
          "it needs either bits, or radix and group_size");
  if (has_bits) {
    const Index bits = call.integer("bits", 0);
    require(bits >= 1 && bits <= 8, "its bits must be from 1 to 8");
    return {Index{1} << bits, 1, bits};
  }
  const Index radix = call.integer("radix", 0);
  const Index size = call.integer("group_size", 0);
  require(radix >= 2 && radix <= 256 && size > 0,
          "its radix must be from 2 to 256, and its group_size positive");
  Index numbers = 1;
  for (Index digit = 0; digit < size; ++digit)
    require(!__builtin_mul_overflow(numbers, radix, &numbers),
            "a group of its codes must fit in 63 bits");
  return {radix, size, static_cast<Index>(std::bit_width<std::uint64_t>(numbers - 1))};
}

Results codes_packed(const Call& call) {
  const int axis = call.axis(-1, call[0].rank());
  const DType words = call.dtype("output_type", u8);
  require(words == u8 || words == u32, "its output_type must be uint8 or uint32");
  return {move_axis(pack_codes(move_axis(call[0], axis, -1), packing_of(call), words), -1, axis)};
}

Results codes_unpacked(const Call& call) {
  const int axis = call.axis(-1, call[0].rank());
  const Value codes =
      unpack_codes(move_axis(call[0], axis, -1), packing_of(call), size_from(call, call[1]));
  return {move_axis(codes, -1, axis)};
}

}  // namespace

void add_bits(Converters& all) {
  all["BitCast"] = {[](const Call& call) -> Results {
                      return {bit_cast(call[0], checked_dtype(call.integer("to", 0)))};
                    },
                    "to", 0};
  all["BitShift"] = {.convert = bits_shifted, .attributes = "direction", .is_elementwise = true};
  all["BitwiseAnd"] = bitwise_converter(Bitwise::both);
  all["BitwiseNot"] = {.convert = bits_inverted, .is_elementwise = true};
  all["BitwiseOr"] = bitwise_converter(Bitwise::either);
  all["BitwiseXor"] = bitwise_converter(Bitwise::differing);
  all["Pack"] = {codes_packed, "axis bits group_size output_type radix"};
  all["Unpack"] = {codes_unpacked, "axis bits group_size radix"};
}

}  // namespace troupe::detail::onnx
