#include "engine/decoding/step_builder.hpp"

#include <unordered_map>
#include <unordered_set>

#include "engine/ops/builtin.hpp"
#include "engine/ops/size.hpp"
#include "engine/ops/sizes.hpp"
#include "engine/ops/view.hpp"

namespace troupe::detail {
namespace {

bool is_builtin(const Node& node, std::string_view name) {
  return dynamic_cast<const Builtin*>(node.op.get()) != nullptr && node.op->name() == name;
}

const Node& before_casts(const Node& node) {
  const Node* at = &node;
  while (at->op && (is_builtin(*at, "cast") || changes_nothing(*at->op))) at = at->inputs[0];
  return *at;
}

/// Copies a model's nodes in order. Each has two copies, which differ only if it depends on the
/// length of the past. The newest key is whatever the model would attend to if the past were empty,
/// so any casts, reshapes and scales between the cache and the attention need no rules here.
class StepBuilder {
 public:
  explicit StepBuilder(const LanguageModel& model)
      : model_(model),
        step_{.tokens = model.new_input({i64, {any_dim}})},
        rows_(size_along(step_.tokens, 0)) {
    step_.positions = model.new_input({i64, {any_dim}});
    step_.caches = model.new_input({i64, {any_dim, RowCache::columns}});
    step_.width = model.new_input({u8, {any_dim}});
    // The reshapes tell the graph that the inputs have the same number of rows.
    positions_ = reshape_to(step_.positions, {rows_, 1});
    caches_ = reshape_to(step_.caches, {rows_, RowCache::columns});
    width_ = size_along(step_.width, 0);
    copy_inputs();
  }

  StepGraph build() && {
    for (const Node* node : nodes_to_copy()) {
      if (!copies_.contains(node)) copies_.emplace(node, copy(*node));
    }
    const Value logits = copies_.at(&node_of(model_.logits)).padded;
    require_no_past_is_read(node_of(logits));
    for (const LanguageModel::CachePair& pair : model_.cache) require_appended(pair);
    if (!step_.last_attention) fail(Errc::unsupported, "the logits do not depend on the cache");
    step_.logits = reshape_to(cast(logits, f32), {rows_, model_.vocabulary_size()});
    return std::move(step_);
  }

 private:
  struct Copy {
    Value padded;           // With the padded past.
    Value newest = padded;  // With an empty past.
    /// Whether it is keys or values, each of which depends only on its own token.
    bool is_cache = false;

    bool depends_on_past() const { return &node_of(padded) != &node_of(newest); }
  };

  void copy_inputs() {
    const auto add = [&](const Value& input, const Value& padded, const Value& newest) {
      if (!input) return;
      const Value own = cast(padded, input.dtype());
      copies_[&node_of(input)] = {own, newest ? cast(newest, input.dtype()) : own};
    };
    add(model_.tokens, unsqueeze(step_.tokens, 1), {});
    add(model_.positions, positions_, {});
    const Value padding = (width_ - 1).value(positions_) - positions_;
    add(model_.mask, greater_equal(positions_below(width_, positions_), padding),
        filled(positions_, boolean, {rows_, 1}, 1));
    for (const LanguageModel::CachePair& pair : model_.cache) {
      if (pair.time_axis < 0 || pair.past.shape()[0] != any_dim)
        fail(Errc::unsupported, "\"{}\" has a fixed batch size or length", pair.name);
      const auto past_of = [&](const Size& length) {
        const Shape& shape = pair.past.shape();
        Sizes sizes(shape.dims().begin(), shape.dims().end());
        sizes[0] = rows_;
        sizes[pair.time_axis] = length;
        return filled(positions_, pair.past.dtype(), sizes, 0);
      };
      const Copy past{past_of(width_ - 1), past_of(0)};
      copies_[&node_of(pair.past)] = past;
      past_names_[&node_of(past.padded)] = pair.name;
    }
  }

  const Node* form_of(const Node& node) const { return node.graph->step_form_of(node); }

  std::vector<const Node*> nodes_to_copy() const {
    std::vector<const Node*> found{&node_of(model_.logits)};
    for (const LanguageModel::CachePair& pair : model_.cache)
      found.push_back(&node_of(pair.present));
    std::unordered_set<const Node*> seen(found.begin(), found.end());
    for (std::size_t i = 0; i < found.size(); ++i) {
      if (copies_.contains(found[i])) continue;
      const Node* form = form_of(*found[i]);
      for (const Node* input : form != nullptr ? std::vector{form} : found[i]->inputs) {
        if (seen.insert(input).second) found.push_back(input);
      }
    }
    std::ranges::sort(found, {}, &Node::id);
    return found;
  }

  Copy copy(const Node& node) {
    if (const Node* form = form_of(node)) return copies_.at(form);
    std::vector<Copy> in;
    in.reserve(node.inputs.size());
    for (const Node* input : node.inputs) in.push_back(copies_.at(input));
    const auto is_unchanged = [](const Copy& copy, const Node* input) {
      return &node_of(copy.padded) == input;
    };
    if (std::ranges::equal(in, node.inputs, is_unchanged)) return {handle_of(node)};
    const AttentionSpec* spec = node.op ? as_attention(*node.op) : nullptr;
    if (spec != nullptr && attends_to_cache(in)) return {attend(*spec, in)};

    const Value padded = copy_on(node, in, &Copy::padded);
    if (const std::string* name = appended_past(node_of(padded))) {
      cache_names_[&node_of(padded)] = *name;
      return {padded, in[1].padded, true};
    }
    if (counts_tokens(node, padded))
      return {reshape_to(cast(positions_ + 1, padded.dtype()), sizes_in_rows(padded))};
    if (std::ranges::none_of(in, &Copy::depends_on_past)) return {padded};
    const Value newest = copy_on(node, in, &Copy::newest);
    const std::optional<std::vector<Dim>> sizes = symbolic_of(padded).elements;
    if (sizes && sizes == symbolic_of(newest).elements) return {padded};
    return {padded, newest, keeps_cache(node_of(padded), in)};
  }

  Value copy_on(const Node& node, const std::vector<Copy>& in, Value Copy::* which) {
    std::vector<Arg> operands;
    operands.reserve(in.size());
    for (const Copy& operand : in) operands.emplace_back(operand.*which, node.where);
    const Value copied = copy_node(node, operands);
    if (const std::string_view source = node.graph->source_of(node); !source.empty())
      node.graph->note_source(std::array{&node_of(copied)}, std::string(source));
    return own_sizes(copied);
  }

  /// If `value` holds sizes that follow from the step's, they are taken from there. A shape that
  /// the model reads off its mask then no longer depends on the mask.
  Value own_sizes(const Value& value) const {
    const Symbolic known = symbolic_of(value);
    if (value.dtype() != i64 || !known.elements || known.elements->empty()) return value;
    Sizes sizes;
    for (const Dim& element : *known.elements) {
      const Dim each = exact_quotient(element, rows_.dim()).value_or(Dim::unknown());
      if (element.is_number()) {
        sizes.emplace_back(element.number());
      } else if (each.is_number()) {
        sizes.push_back(rows_ * each.number());
      } else if (const Dim more = element - width_.dim(); more.is_number()) {
        sizes.push_back(width_ + more.number());
      } else {
        return value;
      }
    }
    return value.rank() == 0 ? sizes[0].value(value)
                             : reshape(vector_of(sizes, value), value.shape());
  }

  /// The axis of `value` that is as long as the padded sequences, or -1.
  int time_axis_in(const Symbolic& value) const {
    const auto found = std::ranges::find(value.shape, width_.dim());
    return found != value.shape.end() ? static_cast<int>(found - value.shape.begin()) : -1;
  }

  /// The name of the past to which `node` appends one token, or null.
  const std::string* appended_past(const Node& node) const {
    if (!is_builtin(node, "concat") || node.inputs.size() != 2 ||
        time_axis_in(symbolic_of(node)) < 0)
      return nullptr;
    const auto found = past_names_.find(&before_casts(*node.inputs[0]));
    return found != past_names_.end() ? &found->second : nullptr;
  }

  bool keeps_cache(const Node& node, const std::vector<Copy>& in) const {
    const auto* op = dynamic_cast<const Builtin*>(node.op.get());
    if (op == nullptr || !in[0].is_cache) return false;
    const std::size_t data = std::min(op->data_operands(), in.size());
    const Symbolic result = symbolic_of(node);
    std::vector<Symbolic> operands;
    for (std::size_t i = 0; i < in.size(); ++i) {
      // Another operand must be the same for each token, since it is applied only to the newest.
      const Node& operand = *node.inputs[i];
      if (i > 0 && i < data && (operand.kind != Node::Kind::constant || in[i].depends_on_past()))
        return false;
      operands.push_back(symbolic_of(operand));
    }
    const int from = time_axis_in(operands[0]);
    if (from < 0) return false;
    return is_reshape(*op) ? time_axis_in(result) >= 0 : op->kept_axis(operands, {0, from}) >= 0;
  }

  /// Whether the node sums each row of the mask, as a model does that is given no positions.
  bool counts_tokens(const Node& node, const Value& copied) const {
    return model_.mask && is_builtin(node, "sum") &&
           &before_casts(*node.inputs[0]) == &node_of(model_.mask) &&
           symbolic_of(copied).size() == rows_.dim();
  }

  Sizes sizes_in_rows(const Value& value) const {
    Sizes sizes(value.rank(), 1);
    sizes[0] = rows_;
    return sizes;
  }

  /// The shape `[rows, heads, size]` for `x`, which has one token in each row. It is empty if the
  /// graph does not show those.
  Sizes by_head(const Value& x) const {
    const Symbolic own = symbolic_of(x);
    const std::optional<Dim> heads = exact_quotient(own.size(0, own.rank() - 1), rows_.dim());
    if (!heads || !heads->is_number() || heads->number() < 1 || x.shape()[-1] < 1) return {};
    return {rows_, heads->number(), x.shape()[-1]};
  }

  bool attends_to_cache(const std::vector<Copy>& in) const {
    const auto has_heads = [&](const Copy& x) { return !by_head(x.newest).empty(); };
    return in[1].is_cache && in[2].is_cache && std::all_of(in.begin(), in.begin() + 3, has_heads);
  }

  Value attend(const AttentionSpec& spec, const std::vector<Copy>& in) {
    const Value& q = in[0].newest;  // Only for its shape.
    CachedOperands operands{.q = reshape_to(in[0].padded, by_head(q)),
                            .k = reshape_to(in[1].newest, by_head(in[1].newest)),
                            .v = reshape_to(in[2].newest, by_head(in[2].newest)),
                            .caches = caches_,
                            .width = step_.width};
    if (in.size() > 3 && !hides_nothing(in[3].padded)) {
      Sizes lengths(q.rank(), 1);
      lengths[0] = Size(own_sizes(size_along(q, 0).value(q)));
      const Value mask = expand_to(in[3].padded, lengths);
      operands.mask = reshape_to(mask, {rows_, -1, size_along(mask, -1)});
      step_.masks.push_back(operands.mask);
    }
    const Shape& keys = operands.k.shape();
    const CacheLayer layer{q.dtype(), keys[1], keys[2], operands.v.shape()[2], step_.token_bytes};
    step_.token_bytes += layer.token_bytes();
    step_.last_attention = cached_attention(operands, layer, spec);

    Sizes lengths = sizes_in(own_sizes(shape_of(q)));
    lengths.back() = layer.value_size;
    if (spec.q_layout != spec.result_layout) std::swap(lengths.end()[-3], lengths.end()[-2]);
    return reshape_to(step_.last_attention, lengths);
  }

  static bool hides_nothing(const Value& mask) {
    const Symbolic known = symbolic_of(mask);
    return mask.dtype() == boolean && known.elements == std::vector<Dim>{1};
  }

  void require_appended(const LanguageModel::CachePair& pair) const {
    const Node& present = before_casts(node_of(copies_.at(&node_of(pair.present)).padded));
    if (const auto found = cache_names_.find(&present);
        found == cache_names_.end() || found->second != pair.name) {
      fail(Errc::unsupported, "the graph does not show that one token is appended to \"{}\"",
           pair.name);
    }
  }

  void require_no_past_is_read(const Node& logits) const {
    // For each node whose elements are needed, the op that first does more with it than move it.
    std::unordered_map<const Node*, const Node*> readers{{&logits, &logits}};
    const std::vector<const Node*> nodes = ancestry(std::array{&logits});
    for (const Node* node : std::views::reverse(nodes)) {
      const auto needed = readers.find(node);
      if (needed == readers.end() || node->inputs.empty()) continue;
      const Node* const reader = needed->second;
      if (const auto past = past_names_.find(node); past != past_names_.end()) {
        throw reader->blame(std::make_exception_ptr(make_error(
            Errc::unsupported, "it reads \"{}\", and is not attention in a form that troupe knows",
            past->second)));
      }
      const auto* op = dynamic_cast<const Builtin*>(node->op.get());
      const bool moves =
          op != nullptr && (op->half_support() != Builtin::HalfSupport::widened || is_reshape(*op));
      for (std::size_t i = 0; i < node->inputs.size(); ++i) {
        if (op == nullptr || i < op->data_operands() || op->is_size_operand(i, node->inputs.size()))
          readers[node->inputs[i]] = moves ? reader : node;
      }
    }
  }

  const LanguageModel& model_;
  StepGraph step_;
  Size rows_;
  Size width_;
  Value positions_;  // `[rows, 1]`.
  Value caches_;
  std::unordered_map<const Node*, Copy> copies_;
  std::unordered_map<const Node*, std::string> past_names_;   // By their padded copies.
  std::unordered_map<const Node*, std::string> cache_names_;  // The same, with a token appended.
};

}  // namespace

StepGraph build_step(const LanguageModel& model) { return StepBuilder(model).build(); }

}  // namespace troupe::detail
