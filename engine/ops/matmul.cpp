#include "engine/ops/builtin.hpp"
#include "engine/ops/internal.hpp"
#include "engine/ops/packing.hpp"
#include "engine/ops/quantized/quantized.hpp"
#include "kernels/core/strips.hpp"

namespace troupe {
namespace detail {
namespace {

using kernels::ceil_div;

struct Matrices {
  Shape batch;
  Index rows;
  Index columns;
};

Matrices matrices(const Shape& shape, bool transposed) {
  return {sub_shape(shape, 0, shape.rank() - 2), shape[transposed ? -1 : -2],
          shape[transposed ? -2 : -1]};
}

/// How one product is cut into pieces.
struct Tiling {
  static constexpr Index row_grain = 6;  // The height of a full-width tile.

  Index rows;
  kernels::Strips strips;
  Index row_parts = 1;
  Index column_parts = 1;
  bool cuts_strips = false;

  Tiling(Index all_rows, Index columns, Index wanted, int threads, bool is_packed)
      : rows(all_rows), strips{columns} {
    // If each thread takes the same rows in one op after another, it finds them in its own cache.
    if (is_packed && rows >= 48 * Index{threads} && wanted >= threads) row_parts = threads;
    column_parts = std::min(wanted / row_parts, strips.count());
    // Each extra part of the rows reads or packs `b` again, while dividing between strips repeats
    // no work.
    const Index worth_packing = std::max<Index>(1, rows / 96);
    const Index to_occupy = std::min(ceil_div(threads, column_parts), ceil_div(rows, 24));
    row_parts = std::max(
        row_parts, std::min(ceil_div(wanted, column_parts), std::max(worth_packing, to_occupy)));
    // If the pieces do not divide evenly among the threads, some threads wait. Dividing the columns
    // inside strips avoids that, at the lesser cost of some narrow panels.
    cuts_strips = !is_packed && pieces() % threads != 0 && column_parts > threads &&
                  column_parts < 4 * Index{threads};
    if (cuts_strips) column_parts = threads;
  }

  Index pieces() const { return row_parts * column_parts; }
  Range rows_of(Index piece) const {
    return share(rows, row_parts, piece / column_parts, row_grain);
  }
  Range columns_of(Index piece) const {
    const Index part = piece % column_parts;
    return cuts_strips ? share(strips.columns, column_parts, part, kernels::Strips::grain)
                       : strips.part(column_parts, part);
  }
};

/// Both operands have at least two dimensions: `matmul` reshapes vectors first.
class Matmul final : public Builtin {
  // Products of at most this many columns have their own kernel.
  static constexpr Index narrow_columns = 4;

 public:
  explicit Matmul(MatmulOptions options)
      : Builtin("matmul",
                {{"transpose_a", options.transpose_a}, {"transpose_b", options.transpose_b}}),
        options_(options) {}

  TensorType infer(const Operands& in) const override {
    if (any_arithmetic(in.common_dtype()).multiply == nullptr) refuse_dtype(in[0]);
    const Matrices a = matrices(in[0].shape, options_.transpose_a);
    const Matrices b = matrices(in[1].shape, options_.transpose_b);
    if (!dims_agree(a.columns, b.rows)) {
      const auto side = [](const TensorType& type, bool transposed) {
        return fmt::format("{}{}", type, transposed ? ", transposed," : "");
      };
      fail(Errc::shape_mismatch, "{} has {} columns but {} has {} rows{}",
           side(in[0], options_.transpose_a), a.columns, side(in[1], options_.transpose_b), b.rows,
           a.columns == b.columns ? ". Transposing the second operand would make them fit" : "");
    }
    Lengths dims(broadcast(a.batch, b.batch));
    dims.push_back(a.rows);
    dims.push_back(b.columns);
    return {in[0].dtype, Shape(dims)};
  }

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    const int rank = std::max(in[0].rank(), in[1].rank());
    const int axis = broadcast_axis(in, from);
    if (axis < rank - 2) return axis;
    // The axis that is not summed over has the first operand's rows, or the second's columns.
    const int kept = from.operand == 0 ? rank - 2 : rank - 1;
    const bool is_transposed = from.operand == 0 ? options_.transpose_a : options_.transpose_b;
    return (axis == kept) != is_transposed ? kept : -1;
  }

  Fusibility fusibility() const override { return Fusibility::any; }

  std::shared_ptr<const Builtin> packer(const Operands& in, kernels::Isa /*isa*/,
                                        bool is_constant) const override {
    const Matrices b = matrices(in[1].shape, options_.transpose_b);
    const bool pays = is_constant && is_floating(in[1].dtype) && b.batch.size() == 1 &&
                      b.columns > narrow_columns && b.rows > 0;
    return pays ? matrix_packer(options_.transpose_b) : nullptr;
  }

  RowSplit row_split(const KernelSetup& setup) const override {
    const int rank = setup.out.shape.rank();
    const TensorType& b = setup.in[1];
    const bool is_shared = matrices(b.shape, false).batch.size() == 1;
    if (!is_shared) return broadcast_split(setup.in, setup.out, rank - 2);
    const Index columns = setup.out.shape[-1];
    const bool is_read_in_place =
        !options_.transpose_b && columns <= kernels::Strips::width &&
        (columns % kernels::Strips::grain == 0 || columns <= narrow_columns);
    if (options_.transpose_a || b.bytes() > cached_weight_bytes ||
        (setup.context->packer == nullptr && !is_read_in_place)) {
      return {};
    }
    const Index each_thread = setup.out.shape.size() / columns / setup.threads;
    // Each thread of a group reads all of `b`. If that comes from memory, only many rows hide it.
    const Index least_rows = streams_b(setup) ? 64 : std::clamp<Index>(each_thread, 16, 64);
    return {rank - 1, {setup.in[0].shape.rank() - 1, 0}, least_rows};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto [a, b] = factors(setup.in);
    const Shape batch = broadcast(a.batch, b.batch);
    const kernels::Walk<2> walk(batch.dims(), {broadcast_strides(a.batch, batch.rank()),
                                               broadcast_strides(b.batch, batch.rank())});
    const Index m = a.rows;
    const Index k = a.columns;
    const Index n = b.columns;
    const bool is_packed = setup.context->packer != nullptr;
    const kernels::Arithmetic& table = arithmetic(setup);
    kernels::Product whole{.depth = k,
                           .a_rows = {.stride = options_.transpose_a ? 1 : k},
                           .a_depth = {.stride = options_.transpose_a ? m : 1},
                           .b_depth_stride = options_.transpose_b ? 1 : n,
                           .b_column_stride = options_.transpose_b || is_packed ? k : 1,
                           .c_row_stride = n,
                           .b_is_packed = is_packed};
    const double cost =
        product_cost(setup, static_cast<double>(batch.size() * m) * static_cast<double>(k + 4) *
                                static_cast<double>(kernels::round_up(n, 16))) +
        (streams_b(setup) ? memory_cost(setup.in[1].bytes()) : 0);
    const Index wanted = piece_count(setup, cost, setup.out.shape.size());
    if (wanted == 1 && batch.size() == 1) {  // Finding a piece's place would slow a small one down.
      whole.rows = m;
      whole.columns = n;
      const auto compute = [whole, multiply = table.multiply,
                            epilogue_of = EpilogueMaker(setup)](const KernelCall& call) {
        kernels::Product product = whole;
        product.a = call.input_data(0);
        product.b = call.input_data(1);
        product.c = call.output_data();
        product.epilogue = epilogue_of(call);
        multiply(product);
      };
      return {.compute = keep(setup, compute), .cost = cost};
    }
    const Index batch_parts = std::min(wanted, batch.size());
    const Tiling tiling(m, n, wanted / batch_parts, setup.threads, is_packed);

    const auto compute = [=, batches = batch.size(), multiply = table.multiply,
                          epilogue_of = EpilogueMaker(setup),
                          bytes = size_of(setup.out.dtype)](const KernelCall& call) {
      const Index tile = call.piece() % tiling.pieces();
      const Range rows = tiling.rows_of(tile);
      const Range columns = tiling.columns_of(tile);
      const Range items = share(batches, batch_parts, call.piece() / tiling.pieces());
      kernels::Product product = whole;
      product.rows = rows.size();
      product.columns = columns.size();
      const kernels::Epilogue epilogue = epilogue_of(call);
      for (Index item = items.begin; item < items.end; ++item) {
        walk.for_each_run({item, item + 1}, [&](const auto& at, Index) {
          product.a = advance(call.input_data(0),
                              ((at[0] * m * k) + (rows.begin * whole.a_rows.stride)) * bytes);
          product.b = advance(call.input_data(1),
                              ((at[1] * k * n) + (columns.begin * whole.b_column_stride)) * bytes);
        });
        const Index first = ((((item * m) + rows.begin) * n) + columns.begin) * bytes;
        product.c = advance(call.output_data(), first);
        product.epilogue = epilogue.from(columns.begin * bytes, first);
        multiply(product);
      }
    };
    return {.compute = keep(setup, compute), .pieces = batch_parts * tiling.pieces(), .cost = cost};
  }

  void lower(const KernelSetup& setup, Lowering& lowering) const override {
    const auto [a, b] = factors(setup.in);
    const Shape batch = broadcast(a.batch, b.batch);
    std::array buffers{Lowering::operand(0), Lowering::operand(1)};
    // cuBLAS steps through a batch with a single stride, so an operand that is broadcast along only
    // some batch axes is first copied out in full.
    const auto stride_of = [&](const Matrices& side, Lowering::Buffer& buffer) {
      const Index size = side.rows * side.columns;
      if (side.batch.size() == 1) return Index{0};
      if (side.batch.size() == batch.size()) return size;
      const auto with_matrix = [&](const Shape& shape) {
        Dims dims = dims_of(shape);
        dims.push_back(size);
        return Shape(dims);
      };
      const Lowering::Buffer spread = lowering.scratch(batch.size() * size);
      lowering.add_copy(with_matrix(batch),
                        broadcast_strides(with_matrix(side.batch), batch.rank() + 1),
                        std::exchange(buffer, spread), spread);
      return size;
    };
    const device::Multiply product{batch.size(),
                                   a.rows,
                                   b.columns,
                                   a.columns,
                                   options_.transpose_a,
                                   options_.transpose_b,
                                   stride_of(a, buffers[0]),
                                   stride_of(b, buffers[1])};
    lowering.add_product({setup.out.dtype, setup.out.shape.size(), product}, buffers[0],
                         buffers[1]);
    lowering.add_epilogue();
  }

  Value gradient(const Backward& backward, std::size_t operand) const override {
    const auto [ta, tb] = options_;
    Value a = backward.in[0];
    const Value& b = backward.in[1];
    Value dy = backward.gradient;
    if (operand == 0) {
      return sum_like(ta ? matmul(b, dy, {tb, true}) : matmul(dy, b, {false, !tb}), a);
    }
    // Flattening the batch gives one product, instead of a sum of one for each item.
    if (b.rank() == 2 && a.rank() > 2 && !ta) {
      a = flatten(a, -1);
      dy = flatten(dy, -1);
    }
    return sum_like(tb ? matmul(dy, a, {true, ta}) : matmul(a, dy, {!ta, false}), b);
  }

 private:
  /// Whether `b` comes from beyond a core's own cache. With few rows, reading it then takes longer
  /// than the arithmetic, and several cores read faster than one.
  static bool streams_b(const KernelSetup& setup) {
    return setup.in[1].bytes() > cached_weight_bytes ||
           (setup.context->packer != nullptr && setup.context->streams_constants);
  }

  std::pair<Matrices, Matrices> factors(const Operands& in) const {
    Matrices a = matrices(in[0].shape, options_.transpose_a);
    Matrices b = matrices(in[1].shape, options_.transpose_b);
    // With one shared `b`, the batch of `a` can be treated as more rows of a single product.
    if (b.batch.size() == 1 && !options_.transpose_a) {
      a = {{}, a.batch.size() * a.rows, a.columns};
      b.batch = {};
    }
    return {a, b};
  }

  MatmulOptions options_;
};

}  // namespace

Value plain_matmul(const Arg& a, const Arg& b, MatmulOptions options) {
  if (a.rank() == 0 || b.rank() == 0) {
    reject("matmul", a,
           make_error(Errc::shape_mismatch, "it takes no scalar, but got {} and {}", a.type(),
                      b.type()));
  }
  const bool row = a.rank() == 1;
  const bool column = b.rank() == 1;
  Value product =
      make<Matmul>({row ? Arg(unsqueeze(a, 0)) : a, column ? Arg(unsqueeze(b, 1)) : b},
                   MatmulOptions{options.transpose_a && !row, options.transpose_b && !column});
  if (row) product = squeeze(product, -2);
  return column ? squeeze(product, -1) : product;
}

}  // namespace detail

Value matmul(const Arg& a, const Arg& b, MatmulOptions options) {
  Value product =
      options.transpose_a ? Value() : detail::half_weight_product(a, b, options.transpose_b);
  return product ? product : detail::plain_matmul(a, b, options);
}

}  // namespace troupe
