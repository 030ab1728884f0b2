#include "engine/graph/node.hpp"
#include "engine/ops/builtin.hpp"
#include "engine/ops/half.hpp"
#include "io/onnx/layout.hpp"
#include "io/onnx/quantized/quantized.hpp"

// Weights in blocks of 2, 4 or 8 bits.
namespace troupe::detail::onnx {
namespace {

int bits_of(const Call& call) {
  const Index bits = call.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(Errc::unsupported, "troupe lacks weights of {} bits", bits);
  return static_cast<int>(bits);
}

Index count_in(const Call& call, std::string_view name, Index fallback = 0) {
  const Index count = call.integer(name, fallback);
  if (count < 1 || count > 1 << 30)
    fail(Errc::shape_mismatch, "its {} must be from 1 to 2^30", name);
  return count;
}

/// The first `count` elements of each row of `bytes`.
Value unpacked_rows(const Value& bytes, int bits, const Size& count) {
  if (bytes.dtype() != u8) fail(Errc::type_mismatch, "packed weights cannot be {}", bytes.type());
  return slice_by(bits == 8 ? bytes : unpack(bytes, bits, u8),
                  {{.axis = bytes.rank() - 1, .end = count}});
}

/// As `gather` with a vector of indices. If `table` is the result of ops that widen stored weights,
/// it gathers from those weights. It looks through `depth` ops.
Value gather_stored(const Value& table, const Value& indices, int axis, int depth) {
  const Node& node = node_of(table);
  const auto* op = dynamic_cast<const Builtin*>(node.op.get());
  const bool keeps_axis =
      op != nullptr && node.inputs.size() == 1 &&
      (op->name() == "cast" || (op->name() == "unpack" && axis + 1 < table.rank()) ||
       (op->name() == "slice" && op->attributes().list("axes") == Dims{table.rank() - 1} &&
        axis + 1 < table.rank()));
  if (depth == 0 || !keeps_axis) return gather(table, indices, axis);
  return copy_node(node, {gather_stored(handle_of(*node.inputs[0]), indices, axis, depth - 1)});
}

Results matmul_with_blocks(const Call& call) {
  if (call.integer("weight_prepacked", 0) != 0)
    fail(Errc::unsupported, "its weights are packed for one kind of GPU");
  const int bits = bits_of(call);
  const Index depth = count_in(call, "K");
  const Index columns = count_in(call, "N");
  const Index block = count_in(call, "block_size");
  require(block % 8 == 0, "its block_size must be a multiple of 8");
  const Index blocks = kernels::ceil_div(depth, block);
  const auto matrix = [&](std::size_t operand, Index row) {
    return reshape(call[operand], {columns, row});
  };
  Quantized weights{unpacked_rows(matrix(1, blocks * block * bits / 8), bits, depth),
                    cast(matrix(2, blocks), f32), call.full({u8, {}}, 1 << (bits - 1)), 1, block};
  const bool has_real_zeros = call.has(3) && is_floating(call[3].dtype());
  if (has_real_zeros) {
    weights.zero = cast(matrix(3, blocks), f32);
  } else if (call.has(3)) {
    weights.zero = unpacked_rows(matrix(3, kernels::ceil_div(blocks * bits, 8)), bits, blocks);
  }

  const Value x = widened(call[0]);
  require(x.rank() > 0, "it takes no scalar");
  constexpr Index may_round_to_bytes = 4;
  Value y;
  if (!has_real_zeros && !call.has(4))
    y = weight_product(x, weights, {true, call.integer("accuracy_level", 0) == may_round_to_bytes});
  if (!y) {
    // Operand 4 says which block each step of depth belongs to.
    const auto spread = [&](const Value& parameter) {
      if (!call.has(4) || parameter.rank() == 0) return cast(weights.spread(parameter), f32);
      return cast(gather(parameter, slice(call[4], {{.end = depth}}), 1), f32);
    };
    y = matmul(x,
               constant_if_known(call, (cast(weights.levels, f32) - spread(weights.zero)) *
                                           spread(weights.scale)),
               {.transpose_b = true});
  }
  return {rounded(call.has(5) ? y + widened(call[5]) : y, call[0].dtype())};
}

Results gather_from_blocks(const Call& call) {
  Quantized table{call[0], cast(call[2], f32)};
  const int rank = table.levels.rank();
  table.axis = checked_axis(call.integer("quantize_axis", 1), rank);
  table.block = count_in(call, "block_size", 128);
  require(table.scale.rank() == rank, "its scales must have the rank of its data");
  table.zero = call.has(3) ? call[3] : call.full({table.levels.dtype(), {}}, 0);
  // Data of ONNX's own 4-bit types has been unpacked already.
  if (stored_bits(table.levels) == 8) {
    const int bits = bits_of(call);
    table.levels = unpacked_rows(call[0], bits, size_along(call[0], -1) * (8 / bits));
    table.zero = call.has(3) ? unpacked_rows(call[3], bits, size_along(table.scale, -1))
                             : call.full({u8, {}}, 1 << (bits - 1));
  }
  const int axis = checked_axis(call.integer("gather_axis", 0), rank);
  return {rounded(gather_dequantized(table, call[1], axis), call[2].dtype())};
}

}  // namespace

Value gather_dequantized(const Quantized& table, const Value& indices, int axis) {
  const Value flat = reshape_to(indices, {product_of(sizes_of(indices))});
  Quantized rows = table;
  rows.levels = gather_stored(table.levels, flat, axis, 2);
  Value places = flat;
  if (table.block > 0 && table.axis == axis) {
    const Value length = size_along(table.levels, axis).value(flat);
    places = cast(flat, i64);
    places = where(less(places, 0), places + length, places) / table.block;
    rows.block = 1;
  }
  for (Value* parameter : {&rows.scale, &rows.zero}) {
    if (parameter->rank() > 0 && (table.block > 0 || table.axis == axis))
      *parameter = gather_stored(*parameter, places, table.block > 0 ? axis : 0, 2);
  }
  Sizes sizes = sizes_of(table.levels);
  const Sizes picked = sizes_of(indices);
  sizes.insert(sizes.erase(sizes.begin() + axis), picked.begin(), picked.end());
  if (!rows.is_per_tensor()) return reshape_to(dequantize(rows), sizes);
  rows.levels = reshape_to(rows.levels, sizes);
  return dequantize(rows);
}

Value unpacked_tensor(const Graph& graph, const Tensor& bytes, const Packing& packing) {
  const Shape& shape = packing.shape;
  const Index per_byte = 8 / packing.bits;
  // Rows of whole bytes can be gathered before they are unpacked.
  if (shape.rank() > 0 && shape[-1] % per_byte == 0) {
    const Tensor rows = bytes.reshape(with_dim(shape, shape.rank() - 1, shape[-1] / per_byte));
    return unpack(graph.constant(rows), packing.bits, packing.dtype);
  }
  const Value all = unpack(graph.constant(bytes), packing.bits, packing.dtype);
  return reshape(slice(all, {{.end = shape.size()}}), shape);
}

void add_quantized_blocks(Converters& all) {
  all["com.microsoft.GatherBlockQuantized"] = {gather_from_blocks,
                                               "bits block_size gather_axis quantize_axis", 0};
  all["com.microsoft.MatMulNBits"] = {matmul_with_blocks,
                                      "K N accuracy_level bits block_size weight_prepacked", 1};
}

}  // namespace troupe::detail::onnx
