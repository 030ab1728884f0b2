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

  Kernel prepare(const KernelSetup& setup) const override {
    const Shape& scores = setup.in[1].shape;
    const Index lists = scores[0] * scores[1];
    const Index most = setup.out.shape[0] / lists;
    const auto compute = [this, scores, most](const KernelCall& call, Range range) {
      for (Index list = range.begin; list < range.end; ++list)
        choose_boxes(call, scores, list, most, {0, scores[2]});
    };
    Kernel kernel = split(setup, lists, 20 * static_cast<double>(scores.size()), compute);
    kernel.scratch_bytes = scores[2] * size_of(i64);
    return kernel;
  }

 private:
  using Row = std::array<Index, 3>;

  /// The boxes that have the places `ranks` when those that score enough are sorted, best first.
  static std::span<Index> candidates(const KernelCall& call, std::span<const float> scores,
                                     Range ranks) {
    const float least_score = call.input<float>(3)[0];
    auto* const all = static_cast<Index*>(call.scratch());
    Index count = 0;
    for (Index box = 0; box < std::ssize(scores); ++box) {
      if (scores[box] > least_score) all[count++] = box;
    }
    const auto is_better = [&](Index a, Index b) {
      return scores[a] != scores[b] ? scores[a] > scores[b] : a < b;
    };
    Index* const first = all + std::min(ranks.begin, count);
    Index* const last = all + std::min(ranks.end, count);
    std::nth_element(all, last, all + count, is_better);
    std::nth_element(all, first, last, is_better);
    std::sort(first, last, is_better);
    return {first, last};
  }

  /// Considers some `candidates` of one class of one image, after all the better ones.
  void choose_boxes(const KernelCall& call, const Shape& shape, Index list, Index most,
                    Range ranks) const {
    const std::span rows(static_cast<Row*>(call.output_data()) + (list * most), most);
    if (ranks.begin == 0) std::ranges::fill(rows, Row{-1, -1, -1});
    auto next = std::ranges::partition_point(rows, [](const Row& row) { return row[0] >= 0; });
    if (next == rows.end()) return;
    const Index image = list / shape[1];
    const float* const boxes = call.input<float>(0).data() + (image * shape[2] * 4);
    const float most_overlap = call.input<float>(2)[0];
    const std::span scores = call.input<float>(1).subspan(list * shape[2], shape[2]);
    for (const Index candidate : candidates(call, scores, ranks)) {
      const Box box(boxes + (4 * candidate), is_centred_);
      const auto suppresses = [&](const Row& chosen) {
        return box.overlap(Box(boxes + (4 * chosen[2]), is_centred_)) > most_overlap;
      };
      if (std::any_of(rows.begin(), next, suppresses)) continue;
      *next++ = {image, list % shape[1], candidate};
      if (next == rows.end()) return;
    }
  }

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
