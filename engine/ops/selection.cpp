#include "engine/ops/selection.hpp"

#include <algorithm>

#include "engine/ops/builtin.hpp"

namespace troupe::detail {
namespace {

// The true elements of a mask are counted in blocks, so that each block knows where to write.
constexpr Index mask_block = 4096;

/// Its operands are a mask, the number of true elements up to the end of each block, and the number
/// in all.
struct TruePositions final : Builtin {
  TruePositions() : Builtin("true_positions", {}, {.data = 2, .sizes = 1}) {}

  TensorType infer(const Operands& in) const override {
    const auto count = in.sizes(2);
    return {i64, {count ? count->front() : any_dim}};
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    const auto find = [](const KernelCall& call, Range range) {
      const std::span<const bool> mask = call.input<bool>(0);
      const std::span<Index> positions = call.output<Index>();
      if (range.size() <= 0) return;
      Index next = range.begin > 0 ? call.input<Index>(1)[(range.begin / mask_block) - 1] : 0;
      for (Index i = range.begin; i < range.end && next < std::ssize(positions); ++i) {
        if (mask[i]) positions[next++] = i;
      }
    };
    const Index length = setup.in[0].shape.size();
    return split(setup, length, static_cast<double>(length), find, mask_block);
  }
};

struct Box {
  Box(const float* numbers, bool is_centred) {
    for (int i = 0; i < 2; ++i) {
      const float first = numbers[i];
      const float second = numbers[i + 2];
      low[i] = is_centred ? first - (second / 2) : std::min(first, second);
      high[i] = is_centred ? first + (second / 2) : std::max(first, second);
    }
  }

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// The intersection over the union.
  float overlap(const Box& other) const {
    float shared = 1;
    for (int i = 0; i < 2; ++i)
      shared *= std::max(0.F, std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]));
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  std::array<float, 2> low{};
  std::array<float, 2> high{};
};

/// The boxes of one class that are still to be considered. `memory` has their number, and then a
/// heap of them.
struct Candidates {
  std::span<const float> scores;
  Index* memory = nullptr;

  auto is_worse() const {
    return
        [this](Index a, Index b) { return scores[a] != scores[b] ? scores[a] < scores[b] : a > b; };
  }
  std::span<Index> heap() const { return {memory + 1, memory + 1 + *memory}; }
  bool empty() const { return *memory == 0; }

  void collect(float least_score) const {
    Index count = 0;
    for (Index box = 0; box < std::ssize(scores); ++box) {
      if (scores[box] > least_score) memory[++count] = box;
    }
    *memory = count;
    std::ranges::make_heap(heap(), is_worse());
  }

  Index take_best() const {
    std::ranges::pop_heap(heap(), is_worse());
    return memory[(*memory)--];
  }
};

/// Its operands are the boxes, the scores, `most_overlap`, `least_score` and `most`. Each class of
/// each image gets `most` rows of the result, and fills those that it does not need with -1.
class Suppression final : public Builtin {
 public:
  explicit Suppression(bool is_centred)
      : Builtin("non_max_suppression", {{"is_centred", is_centred}}, {.data = 4, .sizes = 1}),
        is_centred_(is_centred) {}

  TensorType infer(const Operands& in) const override {
    const Shape& scores = in[1].shape;
    if (scores.rank() != 3 || !in[0].shape.is_compatible({scores[0], scores[2], 4}))
      fail(Errc::shape_mismatch, "its boxes {} and scores {} do not match", in[0], in[1]);
    const auto most = in.sizes(4);
    return {i64, {Shape{scores[0], scores[1], most ? most->front() : any_dim}.size(), 3}};
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  // Each class of each image is a chain, whose pieces take its candidates in turn.
  Kernel prepare(const KernelSetup& setup) const override {
    constexpr Index comparisons_in_a_piece = 100'000;
    const Shape& scores = setup.in[1].shape;
    const Index lists = scores[0] * scores[1];
    const Index most = setup.out.shape[0] / lists;
    const Index in_a_piece = std::max<Index>(64, comparisons_in_a_piece / most);
    const Index chain_length = kernels::ceil_div(scores[2], in_a_piece);
    const auto compute = [=, this](const KernelCall& call) {
      const Index list = call.piece() / chain_length;
      const std::span rows(static_cast<Row*>(call.output_data()) + (list * most), most);
      const Candidates candidates{call.input<float>(1).subspan(list * scores[2], scores[2]),
                                  static_cast<Index*>(call.scratch())};
      if (call.piece() % chain_length == 0) {
        std::ranges::fill(rows, Row{-1, -1, -1});
        candidates.collect(call.input<float>(3)[0]);
      }
      const Index image = list / scores[1];
      const float* const boxes = call.input<float>(0).data() + (image * scores[2] * 4);
      const float most_overlap = call.input<float>(2)[0];
      auto next = std::ranges::partition_point(rows, [](const Row& row) { return row[0] >= 0; });
      for (Index i = 0; i < in_a_piece && next != rows.end() && !candidates.empty(); ++i) {
        const Index best = candidates.take_best();
        const Box box(boxes + (4 * best), is_centred_);
        const auto suppresses = [&](const Row& chosen) {
          return box.overlap(Box(boxes + (4 * chosen[2]), is_centred_)) > most_overlap;
        };
        if (std::none_of(rows.begin(), next, suppresses)) *next++ = {image, list % scores[1], best};
      }
    };
    return {.compute = keep(setup, compute),
            .pieces = lists * chain_length,
            .cost = 20 * static_cast<double>(scores.size()),
            .scratch_bytes = (1 + scores[2]) * size_of(i64),
            .chain_length = chain_length};
  }

 private:
  using Row = std::array<Index, 3>;

  bool is_centred_;
};

}  // namespace

Value true_positions(const Arg& mask) {
  const Size length = size_along(mask, 0);
  const Size blocks = divide_up(length, mask_block);
  const Value padded = pad_by(mask, {0}, {(blocks * mask_block) - length});
  const Value counts = cast(sum(cast(reshape_to(padded, {blocks, mask_block}), i32), 1), i64);
  return make<TruePositions>({mask, cumsum(counts, 0), sum(counts)});
}

Value non_max_suppression(const Arg& boxes, const Arg& scores, const SuppressionOptions& options) {
  const Size most = lesser(greater_of(0, options.most), size_along(scores, -1));
  const Value rows = make<Suppression>(
      {boxes, scores, options.most_overlap, options.least_score, most.value(scores)},
      options.is_centred);
  const Value images = squeeze(slice(rows, {{1, 0, 1}}), 1);
  return gather(rows, true_positions(greater_equal(images, 0)));
}

}  // namespace troupe::detail
