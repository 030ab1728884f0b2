#include "engine/decoding/step_ops.hpp"

#include <cmath>
#include <cstring>

#include "engine/ops/builtin.hpp"

namespace troupe::detail {
namespace {

static_assert(sizeof(RowCache) == RowCache::columns * sizeof(Index));

Attributes layer_attributes(const CacheLayer& layer) {
  return {{"layer", std::array{layer.offset, layer.heads, layer.key_size, layer.value_size}}};
}

std::byte* cached_keys(const CacheLayer& layer, const RowCache& row, Index head) {
  return row.memory +
         (row.capacity * (layer.offset + (head * layer.key_size * size_of(layer.dtype))));
}

std::byte* cached_values(const CacheLayer& layer, const RowCache& row, Index head) {
  return cached_keys(layer, row, layer.heads) +
         (row.capacity * head * layer.value_size * size_of(layer.dtype));
}

struct StepOp : Builtin {
  using Builtin::Builtin;

  int kept_axis(SymbolicOperands in, OperandAxis from) const override {
    return from.axis == 0 && in[from.operand].rank() > 1 ? 0 : -1;
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }
};

/// Its operands are the caches, the keys and the values. Its result is the first of those again, so
/// that what reads the caches runs after it.
class AppendToCache final : public StepOp {
 public:
  explicit AppendToCache(const CacheLayer& layer)
      : StepOp("append_to_cache", layer_attributes(layer)), layer_(layer) {}

  TensorType infer(const Operands& in) const override {
    const Index rows = in[0].shape[0];
    if (!in[1].shape.is_compatible({rows, layer_.heads, layer_.key_size}) ||
        !in[2].shape.is_compatible({rows, layer_.heads, layer_.value_size}))
      fail(Errc::shape_mismatch, "the keys {}, or their values, do not fit the cache", in[1]);
    return in[0];
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto append = [layer = layer_](const KernelCall& call, Range rows) {
      const Index key_bytes = layer.key_size * size_of(layer.dtype);
      const Index value_bytes = layer.value_size * size_of(layer.dtype);
      for (Index i = rows.begin; i < rows.end; ++i) {
        const RowCache row = static_cast<const RowCache*>(call.input_data(0))[i];
        static_cast<RowCache*>(call.output_data())[i] = row;
        for (Index head = 0, at = i * layer.heads; head < layer.heads; ++head, ++at) {
          std::memcpy(cached_keys(layer, row, head) + (row.position * key_bytes),
                      advance(call.input_data(1), at * key_bytes), key_bytes);
          std::memcpy(cached_values(layer, row, head) + (row.position * value_bytes),
                      advance(call.input_data(2), at * value_bytes), value_bytes);
        }
      }
    };
    const Index rows = setup.out.shape[0];
    return split(setup, rows, 4 * memory_cost(rows * layer_.token_bytes()), append);
  }

 private:
  CacheLayer layer_;
};

/// Its operands are the queries, the caches, perhaps a mask, and the width.
class AttendToCache final : public StepOp {
 public:
  AttendToCache(const CacheLayer& layer, const AttentionSpec& spec, bool has_mask)
      : StepOp("attend_to_cache", layer_attributes(layer), {.data = has_mask ? 3U : 2U}),
        layer_(layer),
        spec_(spec),
        has_mask_(has_mask) {}

  TensorType infer(const Operands& in) const override {
    const Index rows = in[1].shape[0];
    const Index heads = in[0].shape[1];
    if (!in[0].shape.is_compatible({rows, any_dim, layer_.key_size}) || heads % layer_.heads != 0)
      fail(Errc::shape_mismatch, "the queries {} do not fit the cache", in[0]);
    if (has_mask_ && !in[2].shape.is_compatible({rows, 1, any_dim}) &&
        !in[2].shape.is_compatible({rows, heads, any_dim}))
      fail(Errc::shape_mismatch, "the mask {} does not fit the queries {}", in[2], in[0]);
    return {in[0].dtype, {rows, heads, layer_.value_size}};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const Index rows = setup.out.shape[0];
    const Index heads = setup.out.shape[1];
    Work work{.layer = layer_,
              .rows = rows,
              .heads = heads,
              .functions = &arithmetic(setup).attention,
              .task = {.group = heads / layer_.heads,
                       .key_size = layer_.key_size,
                       .value_size = layer_.value_size,
                       .scale = spec_.scale.value_or(1 / std::sqrt(layer_.key_size)),
                       .causal = true,
                       .zeroed = spec_.zeroed}};
    if (has_mask_) {
      const TensorType& mask = setup.in[2];
      work.mask_width = mask.shape[2];
      work.mask_row_stride = mask.shape[1] * mask.shape[2];
      const Index key_stride = work.mask_width == 1 ? 0 : 1;
      // Each row of a sequence has one column of padding less than the row before it.
      work.task.mask = {.is_boolean = mask.dtype == boolean,
                        .head_stride = mask.shape[1] == 1 ? 0 : work.mask_width,
                        .query_stride = work.mask_row_stride - key_stride,
                        .key_stride = key_stride,
                        .hidden_score = spec_.hidden_score};
    }
    const auto scores = static_cast<double>(rows * std::max(heads, 8 * layer_.heads) *
                                            setup.in[setup.in.size() - 1].shape[0]);
    const auto per_score = static_cast<double>(layer_.key_size + layer_.value_size + 16);
    const Index units = layer_.heads * rows;
    const double cost = product_cost(setup, scores * per_score);
    // A prompt's rows are several times faster in whole blocks.
    const Index block = std::max<Index>(1, work.functions->block_rows / work.task.group);
    const Index grain = std::min(block, std::max<Index>(1, units / (4 * Index{setup.threads})));
    Kernel kernel = split(setup, units, cost, work, grain);
    kernel.scratch_bytes = work.functions->scratch_bytes(work.task);
    return kernel;
  }

 private:
  /// Computes a range of units. A unit is one row, for one head of keys. Units go head by head.
  struct Work {
    CacheLayer layer;
    Index rows;
    Index heads;
    const kernels::AttentionKernels* functions;
    kernels::Attention task;  // What all units have in common.
    Index mask_width = 0;
    Index mask_row_stride = 0;

    void operator()(const KernelCall& call, Range units) const {
      const auto* const caches = static_cast<const RowCache*>(call.input_data(1));
      for (Index unit = units.begin; unit < units.end;) {
        const Index first = unit % rows;
        const Index most = std::min(units.end - unit, rows - first);
        Index count = 1;
        while (count < most && caches[first + count].memory == caches[first].memory) ++count;
        attend(call, caches[first], unit / rows, {first, first + count});
        unit += count;
      }
    }

    /// `own` are rows of one sequence, and `cache` is that of the first.
    void attend(const KernelCall& call, const RowCache& cache, Index head, Range own) const {
      const Index bytes = size_of(layer.dtype);
      const auto heads_in = [&](auto* data, Index size) {
        return kernels::Heads{
            advance(data, ((own.begin * heads) + (head * task.group)) * size * bytes), size,
            heads * size};
      };
      kernels::Attention one = task;
      one.queries = own.size();
      one.past = cache.position;
      one.keys = one.past + one.queries;
      one.q = heads_in(call.input_data(0), layer.key_size);
      one.k = {cached_keys(layer, cache, head), 0, layer.key_size};
      one.v = {cached_values(layer, cache, head), 0, layer.value_size};
      if (mask_width > 0) {
        if (mask_width > 1 && mask_width < one.keys)
          fail(Errc::shape_mismatch, "its mask has {} keys, and not {}", mask_width, one.keys);
        const Index at = (own.begin * mask_row_stride) + (head * one.group * one.mask.head_stride) +
                         ((mask_width - 1 - one.past) * one.mask.key_stride);
        one.mask.data = advance(call.input_data(2), at * (one.mask.is_boolean ? 1 : bytes));
      }
      functions->attend(one, {0, one.rows()}, heads_in(call.output_data(), layer.value_size),
                        call.scratch());
    }
  };

  CacheLayer layer_;
  AttentionSpec spec_;
  bool has_mask_;
};

struct ChooseTokens final : StepOp {
  ChooseTokens() : StepOp("choose_tokens") {}

  TensorType infer(const Operands& in) const override {
    if (!dims_agree(in[0].shape[0], in[1].shape[0]))
      fail(Errc::shape_mismatch, "the logits {} do not have a row for each token", in[0]);
    return {i64, {in[1].shape[0]}};
  }

  Kernel prepare(const KernelSetup& setup) const override {
    const Index vocabulary = setup.in[0].shape[1];
    const auto choose = [vocabulary, &table = kernels::arithmetic(setup.context->isa, f32)](
                            const KernelCall& call, Range rows) {
      const auto* const choices = static_cast<const kernels::TokenChoice*>(call.input_data(1));
      for (Index row = rows.begin; row < rows.end; ++row) {
        call.output<Index>()[row] =
            kernels::choose_token(table, call.input<float>(0).subspan(row * vocabulary, vocabulary),
                                  choices[row], call.scratch());
      }
    };
    const auto cost = static_cast<double>(2 * setup.in[0].shape.size());
    Kernel kernel = split(setup, setup.out.shape[0], cost, choose);
    kernel.scratch_bytes = kernels::choice_scratch_bytes(vocabulary);
    return kernel;
  }
};

}  // namespace

Value cached_attention(const CachedOperands& in, const CacheLayer& layer,
                       const AttentionSpec& spec) {
  std::vector<Arg> operands{in.q, make<AppendToCache>({in.caches, in.k, in.v}, layer)};
  if (in.mask) operands.emplace_back(in.mask);
  operands.emplace_back(in.width);
  return make<AttendToCache>(operands, layer, spec, static_cast<bool>(in.mask));
}

bool is_cached_attention(const Op& op) {
  return dynamic_cast<const AttendToCache*>(&op) != nullptr;
}

Value choose_tokens(const Value& logits, const Value& choices) {
  return make<ChooseTokens>({logits, choices});
}

}  // namespace troupe::detail
