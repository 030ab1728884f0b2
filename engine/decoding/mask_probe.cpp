#include <troupe/ops.hpp>

#include "engine/decoding/step_analysis.hpp"
#include "engine/plan/compiler.hpp"
#include "engine/plan/interpreter.hpp"
#include "engine/tensor/fail.hpp"

namespace troupe::detail {
namespace {

// A model's mask takes a few kilobytes for each position at most.
constexpr Index most_probe_bytes = 256 << 20;
constexpr double most_probe_nanoseconds = 1e9;

class MaskProbe {
 public:
  explicit MaskProbe(const StepGraph& step) {
    const std::array feeds{&node_of(step.tokens), &node_of(step.positions), &node_of(step.width)};
    std::vector<const Node*> fetches;
    fetches.reserve(step.masks.size());
    for (const Value& mask : step.masks) fetches.push_back(&node_of(cast(mask, f64)));
    Compiler compiler({feeds, fetches}, {.isa = kernels::widest_isa()});
    plan_ = compiler.advance(most_probe_nanoseconds);
    if (!plan_ || !plan_->variables.empty())
      fail(Errc::unsupported, "the mask depends on more than the lengths of the sequences");
  }

  /// The masks of a step whose last row is at `position`. With `padding`, a longer row comes first.
  std::vector<Tensor> masks_at(Index position, Index padding) {
    const Tensor positions =
        padding == 0 ? tensor({position}) : tensor({position + padding, position});
    std::array feeds{Tensor::full(positions.type(), 0), positions,
                     Tensor::full({u8, {position + padding + 1}}, 0)};
    VariableTable none;
    return interpret(*plan_, feeds, none, [&](const BoundBlock& block) {  // NOLINT(*-optional-*)
      Index bytes = block.arena_bytes;
      for (const BoundBlock::Output& output : block.outputs) bytes += output.type->bytes();
      for (const Step& step : block.steps) spent_ += step.kernel.cost + 100;
      if (bytes > most_probe_bytes || spent_ > most_probe_nanoseconds)
        fail(Errc::overloaded, "the mask takes too long to compute");
    });
  }

 private:
  std::optional<Plan> plan_;
  double spent_ = 0;
};

/// Whether the last rows of two masks are equal for the last `keys` keys.
bool end_alike(const Tensor& a, const Tensor& b, Index keys) {
  const Index heads = a.shape()[1];
  const Index width = a.shape()[2] == 1 && b.shape()[2] == 1 ? 1 : keys;
  if (b.shape()[1] != heads || a.shape()[2] < width || b.shape()[2] < width) return false;
  const auto end_of = [&](const Tensor& mask, Index later_heads) {
    return mask.values<double>().last((later_heads * mask.shape()[2]) + width).first(width);
  };
  return std::ranges::all_of(std::views::iota(Index{0}, heads), [&](Index head) {
    return std::ranges::equal(end_of(a, head), end_of(b, head));
  });
}

}  // namespace

void probe_masks(const StepGraph& step, Index position_limit) {
  if (step.masks.empty()) return;
  MaskProbe probe(step);
  const Index limit = std::min<Index>(position_limit > 0 ? position_limit : INT32_MAX, 100'000);
  const auto compare = [&](Index position, Index padding) {
    const std::vector<Tensor> alone = probe.masks_at(position, 0);
    const std::vector<Tensor> padded = probe.masks_at(position, padding);
    const auto is_alike = [&](auto& a, auto& b) { return end_alike(a, b, position + 1); };
    if (!std::ranges::equal(alone, padded, is_alike)) {
      fail(Errc::unsupported, "the mask at position {} changes when the sequence is padded",
           position);
    }
  };
  compare(0, std::min<Index>(limit - 1, 1));
  try {
    for (Index longest = 2; longest < 4 * limit; longest *= 4) {
      const Index last = std::min(longest, limit - 1);
      if (last > 0) compare(last - 1, 1);
      compare(last / 3, last - (last / 3));
    }
  } catch (const Error& error) {
    // The model may have a table that ends here, and then has no longer sequences.
    if (error.code() > Errc::type_mismatch) throw;
  }
}

}  // namespace troupe::detail
