#pragma once

#include <algorithm>
#include <functional>
#include <numeric>
#include <optional>

#include <troupe/ops.hpp>

#include "tests/support/tensors.hpp"

namespace troupe::test {

/// One random op on small shapes, which often do not fit it. The expected shape of its result is
/// worked out here from troupe's headers and NumPy's rules, with no code of the engine's.
class RandomOp {
 public:
  using Dims = std::vector<std::int64_t>;
  using Values = std::vector<Value>;
  static constexpr unsigned kinds = 14;

  /// Successive seeds give each kind of op in turn.
  explicit RandomOp(unsigned seed) : random_(seed) {
    constexpr std::array<void (RandomOp::*)(), kinds> makers{
        &RandomOp::elementwise, &RandomOp::broadcasting, &RandomOp::product,
        &RandomOp::reduction,   &RandomOp::along_axis,   &RandomOp::reshaping,
        &RandomOp::unit_axis,   &RandomOp::transposing,  &RandomOp::joining,
        &RandomOp::slicing,     &RandomOp::padding,      &RandomOp::gathering,
        &RandomOp::convolution, &RandomOp::pooling};
    (this->*makers.at(seed % kinds))();
  }

  /// Adds the op to `graph`, and its operands to `feeds`. With `opens`, about a third of the
  /// dimensions are left open.
  Value build(const Graph& graph, bool opens, Feeds& feeds) {
    Values inputs;
    for (const auto& [value, may_be_open] : operands_) {
      Dims dims(value.shape().dims().begin(), value.shape().dims().end());
      for (std::int64_t& dim : dims) dim = opens && may_be_open && one_in(3) ? any_dim : dim;
      inputs.push_back(graph.input(std::to_string(feeds.size()), value.dtype(), Shape(dims)));
      feeds.push_back({inputs.back(), value});
      text += " " + to_string(inputs.back().type()) + "=" + to_string(value.shape());
    }
    return op_(inputs);
  }

  std::optional<Dims> wanted;  ///< Nothing, if the op must be refused.
  std::string text;            ///< For a failure's message.

 private:
  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random_); }
  bool one_in(int count) { return between(1, count) == 1; }
  std::int64_t any_length() { return one_in(12) ? 0 : between(1, 4); }

  Dims any_dims(int least_rank, int most_rank) {
    Dims dims(between(least_rank, most_rank));
    for (std::int64_t& dim : dims) dim = any_length();
    return dims;
  }

  /// Returns `dims`, now and then with one dimension changed.
  Dims nearly(Dims dims) {
    if (!dims.empty() && one_in(3)) dims[random_() % dims.size()] = any_length();
    return dims;
  }

  /// Returns a shape that usually broadcasts to `dims`.
  Dims part_of(Dims dims) {
    dims.erase(dims.begin(), dims.begin() + (one_in(2) ? 0 : between(0, rank_of(dims))));
    for (std::int64_t& dim : dims) dim = one_in(4) ? 1 : dim;
    return nearly(dims);
  }

  /// Returns an axis, which now and then lies just outside the rank.
  int any_axis(int rank) {
    if (rank > 0 && !one_in(8)) return between(-rank, rank - 1);
    return one_in(2) ? rank : -rank - 1;
  }

  Dims operand(const Dims& dims, bool may_be_open = true) {
    operands_.emplace_back(random_tensor(random_, {f32, Shape(dims)}), may_be_open);
    return dims;
  }

  static int rank_of(const Dims& dims) { return static_cast<int>(dims.size()); }
  static std::int64_t size_in(const Dims& dims) {
    return std::reduce(dims.begin(), dims.end(), std::int64_t{1}, std::multiplies());
  }
  static std::optional<int> place_of(int axis, int rank) {
    if (axis < -rank || axis >= rank) return std::nullopt;
    return (axis + rank) % rank;
  }

  static std::optional<Dims> broadcast(Dims a, Dims b) {
    if (a.size() < b.size()) a.swap(b);
    b.insert(b.begin(), a.size() - b.size(), 1);
    for (std::size_t i = 0; i < a.size(); ++i) {
      if (a[i] != b[i] && a[i] != 1 && b[i] != 1) return std::nullopt;
      if (a[i] == 1) a[i] = b[i];
    }
    return a;
  }

  void elementwise() {
    const Dims whole = any_dims(0, 4);
    const Dims a = operand(part_of(whole));
    wanted = broadcast(a, operand(part_of(whole)));
    text = "elementwise";
    op_ = [](const Values& in) { return maximum(in[0], in[1]) - in[0]; };
    if (one_in(2)) return;
    const Dims c = operand(part_of(whole));
    if (wanted) wanted = broadcast(*wanted, c);
    op_ = [](const Values& in) { return where(less(in[0], 0), in[1], in[2]); };
  }

  void broadcasting() {
    const Dims to = any_dims(0, 4);
    if (broadcast(operand(part_of(to)), to) == to) wanted = to;
    text = "broadcast_to " + to_string(Shape(to));
    op_ = [to](const Values& in) { return broadcast_to(in[0], Shape(to)); };
  }

  void product() {
    const Dims batch = any_dims(0, 2);
    const std::int64_t depth = any_length();
    const std::array<Dims, 2> matrices{Dims{any_length(), depth}, nearly({depth, any_length()})};
    std::array<Dims, 2> batches;
    std::array<bool, 2> is_transposed{};
    Dims sides;
    for (const int i : {0, 1}) {
      if (one_in(5)) {
        operand({matrices[i][1 - i]});
        continue;
      }
      Dims dims = batches[i] = part_of(batch);
      is_transposed[i] = one_in(3);
      dims.push_back(matrices[i][is_transposed[i] ? 1 : 0]);
      dims.push_back(matrices[i][is_transposed[i] ? 0 : 1]);
      operand(dims);
      sides.push_back(matrices[i][i]);
    }
    if (matrices[1][0] == depth) wanted = broadcast(batches[0], batches[1]);
    if (wanted) wanted->insert(wanted->end(), sides.begin(), sides.end());
    text = "matmul";
    op_ = [is_transposed](const Values& in) {
      return matmul(in[0], in[1], {is_transposed[0], is_transposed[1]});
    };
  }

  void reduction() {
    const Dims x = operand(any_dims(0, 4));
    std::vector<int> axes(between(1, 2));
    for (int& axis : axes) axis = any_axis(rank_of(x));
    const bool keeps = one_in(2);
    const bool is_max = one_in(2);
    text = (is_max ? "max " : "sum ") + testing::PrintToString(axes);
    op_ = [=](const Values& in) {
      return is_max ? max(in[0], axes, {keeps}) : sum(in[0], axes, {keeps});
    };
    constexpr std::int64_t reduced = -2;
    Dims dims = x;
    for (const int axis : axes) {
      const std::optional<int> at = place_of(axis, rank_of(x));
      if (!at || dims[*at] == reduced || (is_max && x[*at] == 0)) return;
      dims[*at] = reduced;
    }
    if (keeps) std::ranges::replace(dims, reduced, 1);
    std::erase(dims, reduced);
    wanted = dims;
  }

  void along_axis() {
    Dims x = operand(any_dims(0, 4));
    const int axis = any_axis(rank_of(x));
    const int which = between(0, 2);
    text = std::array{"argmax ", "cumsum ", "softmax "}[which] + std::to_string(axis);
    op_ = [=](const Values& in) {
      if (which == 0) return argmax(in[0], axis);
      return which == 1 ? cumsum(in[0], axis) : softmax(in[0], axis);
    };
    const std::optional<int> at = place_of(axis, rank_of(x));
    if (!at || (which == 0 && x[*at] == 0)) return;
    if (which == 0) x.erase(x.begin() + *at);
    wanted = x;
  }

  void reshaping() {
    const Dims x = operand(any_dims(0, 4));
    Dims to = nearly(x);
    std::ranges::shuffle(to, random_);
    if (to.size() > 1 && one_in(2)) {
      to[0] *= to.back();
      to.pop_back();
    }
    Dims asked = to;
    if (!to.empty() && one_in(2)) {
      const std::size_t left_out = random_() % to.size();
      asked[left_out] = any_dim;
      to[left_out] = 1;
      // Beside a zero, any length would do, so none is chosen.
      if (size_in(to) > 0) to[left_out] = size_in(x) / size_in(to);
      if (size_in(to) == size_in(x) && size_in(asked) != 0) wanted = to;
    } else if (size_in(to) == size_in(x)) {
      wanted = to;
    }
    text = "reshape " + to_string(Shape(asked));
    op_ = [asked](const Values& in) { return reshape(in[0], Shape(asked)); };
  }

  void unit_axis() {
    Dims x = operand(any_dims(0, 4));
    const bool adds = one_in(2);
    const int rank = rank_of(x) + (adds ? 1 : 0);
    const int axis = any_axis(rank);
    text = (adds ? "unsqueeze " : "squeeze ") + std::to_string(axis);
    op_ = [=](const Values& in) { return adds ? unsqueeze(in[0], axis) : squeeze(in[0], axis); };
    const std::optional<int> at = place_of(axis, rank);
    if (!at || (!adds && x[*at] != 1)) return;
    adds ? x.insert(x.begin() + *at, 1) : x.erase(x.begin() + *at);
    wanted = x;
  }

  void transposing() {
    const Dims x = operand(any_dims(0, 5));
    std::vector<int> order(x.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    if (!x.empty() && one_in(2)) order[0] = any_axis(rank_of(x));
    text = "transpose " + testing::PrintToString(order);
    op_ = [order](const Values& in) { return transpose(in[0], order); };
    Dims dims;
    std::vector<bool> is_taken(x.size());
    for (const int axis : order) {
      const std::optional<int> at = place_of(axis, rank_of(x));
      if (!at || is_taken[*at]) return;
      is_taken[*at] = true;
      dims.push_back(x[*at]);
    }
    wanted = dims;
  }

  void joining() {
    const Dims first = operand(any_dims(1, 4));
    const int axis = any_axis(rank_of(first));
    text = "concat " + std::to_string(axis);
    op_ = [axis](const Values& in) { return concat(in, axis); };
    const std::optional<int> at = place_of(axis, rank_of(first));
    if (!at) return;
    wanted = first;
    for (int more = between(0, 2); more > 0; --more) {
      Dims part = nearly(first);
      part[*at] = first[*at];
      if (part != first) wanted.reset();
      part[*at] = any_length();
      operand(part);
      if (wanted) (*wanted)[*at] += part[*at];
    }
  }

  void slicing() {
    Dims x = operand(any_dims(1, 4));
    const Slice cut{any_axis(rank_of(x)), between(-6, 6), between(-6, 6), between(-3, 3)};
    text = "slice " + testing::PrintToString(Dims{cut.axis, cut.begin, cut.end, cut.step});
    op_ = [cut](const Values& in) { return slice(in[0], {cut}); };
    const std::optional<int> at = place_of(cut.axis, rank_of(x));
    if (!at || cut.step == 0) return;
    const std::int64_t length = std::exchange(x[*at], 0);
    const std::int64_t back = cut.step < 0 ? 1 : 0;
    const auto position = [&](std::int64_t given) {
      return std::clamp(given < 0 ? given + length : given, -back, length - back);
    };
    for (auto i = position(cut.begin); (position(cut.end) - i) * cut.step > 0; i += cut.step)
      ++x[*at];
    wanted = x;
  }

  void padding() {
    Dims x = operand(any_dims(1, 4));
    const Dims before = any_dims(rank_of(x), rank_of(x));
    const Dims after = any_dims(rank_of(x), rank_of(x) + (one_in(3) ? 1 : 0));
    text = "pad " + to_string(Shape(before)) + to_string(Shape(after));
    op_ = [=](const Values& in) { return pad(in[0], before, after, 7); };
    for (std::size_t i = 0; i < x.size(); ++i) x[i] += before[i] + after[i];
    if (after.size() == x.size()) wanted = x;
  }

  void gathering() {
    Dims x = any_dims(1, 3);
    const int axis = any_axis(rank_of(x));
    const std::optional<int> at = place_of(axis, rank_of(x));
    const bool by_element = one_in(2);
    if (at) x[*at] = between(2, 4);  // Every index is inside it.
    Dims indices = by_element ? nearly(x) : any_dims(0, 2);
    if (at && by_element) indices[*at] = any_length();
    operand(x);
    operands_.emplace_back(random_tensor(random_, {i64, Shape(indices)}, -2.9, 1.9), true);
    text = (by_element ? "gather_elements " : "gather ") + std::to_string(axis);
    op_ = [=](const Values& in) {
      return by_element ? gather_elements(in[0], in[1], axis) : gather(in[0], in[1], axis);
    };
    if (!at) return;
    const Dims replacing = by_element ? Dims{indices[*at]} : indices;
    x.insert(x.erase(x.begin() + *at), replacing.begin(), replacing.end());
    if (!by_element || x == indices) wanted = x;
  }

  void convolution() {
    const ConvOptions options{{between(1, 3), between(1, 3)},
                              {between(0, 2), between(0, 2)},
                              {between(1, 2), between(1, 2)},
                              between(1, 2)};
    const std::int64_t depth = between(1, 3);
    const Dims x = operand({any_length(), between(1, 7), between(1, 7),
                            (depth * options.groups) + (one_in(8) ? 1 : 0)});
    const Dims filter = operand({between(1, 3), between(1, 3), depth, between(1, 4)}, false);
    text = "conv2d";
    op_ = [options](const Values& in) { return conv2d(in[0], in[1], options); };
    Dims dims{x[0], 0, 0, filter[3]};
    for (const int i : {0, 1}) {
      for (auto last = ((filter[i] - 1) * options.dilation[i]) - options.padding[i];
           last < x[1 + i] + options.padding[i]; last += options.stride[i]) {
        ++dims[1 + i];
      }
    }
    if (dims[1] * dims[2] > 0 && x[3] == depth * options.groups && filter[3] % options.groups == 0)
      wanted = dims;
  }

  void pooling() {
    const PoolOptions options{{between(1, 4), between(2, 4)},
                              Size2d{between(1, 3), between(1, 3)},
                              {between(0, 1), between(0, 1)},
                              one_in(2),
                              one_in(2)};
    Dims x = operand({any_length(), between(1, 7), between(1, 7), between(1, 3)});
    const bool is_max = one_in(2);
    text = (is_max ? "max_pool2d " : "avg_pool2d ") +
           testing::PrintToString(std::tuple(options.window, *options.stride, options.padding,
                                             options.ceil_mode, options.count_padding));
    op_ = [=](const Values& in) {
      return is_max ? max_pool2d(in[0], options) : avg_pool2d(in[0], options);
    };
    for (const int i : {0, 1}) {
      const std::int64_t length = std::exchange(x[1 + i], 0);
      const std::int64_t stride = (*options.stride)[i];
      const std::int64_t end = length + options.padding[i] + (options.ceil_mode ? stride - 1 : 0);
      for (auto first = -options.padding[i]; first < length && first + options.window[i] <= end;
           first += stride) {
        ++x[1 + i];
      }
      // Only a later window may hang over the edge.
      const std::int64_t margins = 2 * options.padding[i];
      if (options.window[i] > length + margins || margins > options.window[i]) return;
    }
    wanted = x;
  }

  std::mt19937 random_;
  std::vector<std::pair<Tensor, bool>> operands_;  // With whether its shape may be left open.
  std::function<Value(const Values&)> op_;
};

}  // namespace troupe::test
