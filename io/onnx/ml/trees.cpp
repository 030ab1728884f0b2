#include <cmath>

#include "engine/ops/tree_ensemble.hpp"
#include "io/onnx/ml/ml.hpp"

// Tree ensembles. Each attribute is one column of a table of nodes, or of a table of votes.
namespace troupe::detail::onnx::ml {
namespace {

using kernels::forest::Aggregate;
using Test = TreeEnsemble::Test;

/// The names of the tests in the order of `Test`, which is also that of TreeEnsemble's numbers.
constexpr std::array<std::string_view, 8> test_names{"BRANCH_LEQ",    "BRANCH_LT", "BRANCH_GTE",
                                                     "BRANCH_GT",     "BRANCH_EQ", "BRANCH_NEQ",
                                                     "BRANCH_MEMBER", "LEAF"};

/// Reads the columns of a table, and checks that they are equally long.
class AttributeTable {
 public:
  AttributeTable(const Call& call, std::string_view first_column)
      : call_(call), first_column_(first_column), size_(call.integers(first_column).size()) {}

  std::size_t size() const { return size_; }
  Dims integers(std::string_view name) const { return checked(name, call_.integers(name)); }
  /// An optional column, of zeros if it is left out.
  Dims flags(std::string_view name) const {
    Dims given = call_.integers(name);
    return given.empty() ? Dims(size_) : checked(name, std::move(given));
  }
  std::vector<double> reals(const std::string& name) const {
    return checked(name, either_reals(call_, name));
  }

  /// The attribute `name`, or its twin that can hold f64.
  static std::vector<double> either_reals(const Call& call, const std::string& name) {
    return call.reals(call.find(name + "_as_tensor") != nullptr ? name + "_as_tensor" : name);
  }

  template <class Column>
  Column checked(std::string_view name, Column column) const {
    if (column.size() != size_) {
      fail(Errc::bad_format, "its {} has {} entries, but its {} has {}", name, column.size(),
           first_column_, size_);
    }
    return column;
  }

 private:
  const Call& call_;
  std::string first_column_;
  std::size_t size_;
};

/// Finds a node's position from the ids of its tree and of itself.
class NodeIds {
 public:
  NodeIds(const Dims& trees, const Dims& nodes) {
    for (Index i = 0; i < std::ssize(trees); ++i) entries_.push_back({{trees[i], nodes[i]}, i});
    if (!std::ranges::is_sorted(entries_)) std::ranges::sort(entries_);
    if (const auto twin = std::ranges::adjacent_find(entries_, {}, &Entry::first);
        twin != entries_.end()) {
      fail(Errc::bad_format, "its tree {} has two nodes {}", twin->first.first, twin->first.second);
    }
  }

  Index position(Index tree, Index node) const {
    const auto found = std::ranges::lower_bound(entries_, std::pair(tree, node), {}, &Entry::first);
    if (found == entries_.end() || found->first != std::pair(tree, node))
      fail(Errc::bad_format, "its tree {} has no node {}", tree, node);
    return found->second;
  }

 private:
  using Entry = std::pair<std::pair<Index, Index>, Index>;
  std::vector<Entry> entries_;
};

Test test_named(const std::string& name) {
  const auto* found = std::ranges::find(test_names, name);
  if (found == test_names.end() || name == "BRANCH_MEMBER")
    fail(Errc::bad_format, "a node has the mode \"{}\"", name);
  return static_cast<Test>(found - test_names.begin());
}

/// The trees of a TreeEnsembleClassifier or a TreeEnsembleRegressor, whose nodes name one another
/// by ids. The attributes of its votes begin with `prefix`.
TreeEnsemble trees_by_ids(const Call& call, const std::string& prefix, Index targets) {
  const AttributeTable nodes(call, "nodes_nodeids");
  const Dims tree_ids = nodes.integers("nodes_treeids");
  const NodeIds ids(tree_ids, nodes.integers("nodes_nodeids"));
  const Attribute* given_modes = call.find("nodes_modes");
  const auto modes = nodes.checked(
      "nodes_modes", given_modes != nullptr ? given_modes->texts : std::span<const std::string>());
  const Dims features = nodes.integers("nodes_featureids");
  const std::vector<double> thresholds = nodes.reals("nodes_values");
  const Dims if_true = nodes.integers("nodes_truenodeids");
  const Dims if_false = nodes.integers("nodes_falsenodeids");
  const Dims missing_is_true = nodes.flags("nodes_missing_value_tracks_true");

  TreeEnsemble trees{.targets = targets};
  trees.nodes.reserve(nodes.size());
  std::set<Index> seen;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    // A tree's root is its first node.
    if (seen.insert(tree_ids[i]).second) trees.roots.push_back(static_cast<Index>(i));
    TreeEnsemble::Node& node = trees.nodes.emplace_back(TreeEnsemble::Node{
        test_named(modes[i]), missing_is_true[i] != 0, features[i], thresholds[i]});
    if (node.test == Test::leaf) continue;
    node.if_true = ids.position(tree_ids[i], if_true[i]);
    node.if_false = ids.position(tree_ids[i], if_false[i]);
  }

  const AttributeTable votes(call, prefix + "_ids");
  const Dims vote_targets = votes.integers(prefix + "_ids");
  const Dims vote_trees = votes.integers(prefix + "_treeids");
  const Dims vote_nodes = votes.integers(prefix + "_nodeids");
  const std::vector<double> weights = votes.reals(prefix + "_weights");
  trees.votes.reserve(votes.size());
  for (std::size_t i = 0; i < votes.size(); ++i)
    trees.votes.push_back(
        {ids.position(vote_trees[i], vote_nodes[i]), vote_targets[i], weights[i]});
  return trees;
}

/// The trees of a TreeEnsemble, which has a table of branches and a table of leaves.
TreeEnsemble trees_by_positions(const Call& call) {
  const AttributeTable nodes(call, "nodes_featureids");
  const AttributeTable leaves(call, "leaf_targetids");
  const auto children = [&](const std::string& side) {
    Dims positions = nodes.integers("nodes_" + side + "nodeids");
    for (std::size_t i = 0; const Index is_leaf : nodes.integers("nodes_" + side + "leafs")) {
      Index& position = positions[i++];
      if (position < 0 || std::cmp_greater_equal(position, (is_leaf != 0 ? leaves : nodes).size()))
        fail(Errc::bad_format, "it has no {} {}", is_leaf != 0 ? "leaf" : "node", position);
      if (is_leaf != 0) position += static_cast<Index>(nodes.size());
    }
    return positions;
  };
  const Dims if_true = children("true");
  const Dims if_false = children("false");
  const Dims modes = nodes.integers("nodes_modes");
  const Dims features = nodes.integers("nodes_featureids");
  const std::vector<double> thresholds = nodes.reals("nodes_splits");
  const Dims missing_is_true = nodes.flags("nodes_missing_value_tracks_true");

  TreeEnsemble trees{.roots = call.integers("tree_roots"),
                     .members = call.reals("membership_values"),
                     .targets = call.integer("n_targets", 1)};
  Index next_member = 0;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (modes[i] < 0 || modes[i] >= static_cast<Index>(Test::leaf))
      fail(Errc::bad_format, "a node has the mode {}", modes[i]);
    TreeEnsemble::Node& node = trees.nodes.emplace_back(
        TreeEnsemble::Node{static_cast<Test>(modes[i]), missing_is_true[i] != 0, features[i],
                           thresholds[i], if_true[i], if_false[i]});
    if (node.test != Test::member) continue;
    if (next_member >= std::ssize(trees.members))
      fail(Errc::bad_format, "its membership_values has too few sets");
    const auto end = std::find_if(trees.members.begin() + next_member, trees.members.end(),
                                  [](double member) { return std::isnan(member); });
    node.members = {next_member, end - trees.members.begin()};
    next_member = node.members.end + 1;
  }
  for (const Index root : trees.roots) {
    if (root >= std::ssize(trees.nodes)) fail(Errc::bad_format, "it has no node {}", root);
  }
  const std::vector<double> weights = leaves.reals("leaf_weights");
  for (std::size_t i = 0; const Index target : leaves.integers("leaf_targetids")) {
    trees.votes.push_back({std::ssize(trees.nodes), target, weights[i++]});
    trees.nodes.emplace_back();
  }
  return trees;
}

/// The aggregated votes for each row, plus the first of the base values for each target.
/// `aggregate` is named as in TreeEnsembleRegressor.
Value tree_scores(const Call& call, TreeEnsemble trees, std::string_view aggregate) {
  if (aggregate == "MIN") trees.aggregate = Aggregate::least;
  if (aggregate == "MAX") trees.aggregate = Aggregate::greatest;
  Value scores = tree_ensemble(feature_rows(call, call[0].dtype() == f64 ? f64 : f32), trees);
  if (trees.aggregate != Aggregate::sum) scores = where(equal(scores, scores), scores, 0);
  if (aggregate == "AVERAGE") scores = scores / std::max<Index>(1, std::ssize(trees.roots));
  std::vector<double> base = AttributeTable::either_reals(call, "base_values");
  if (base.empty()) return scores;
  call.charge_table({trees.targets});
  base.resize(trees.targets);
  return scores + real_constant(call, base, scores.dtype(), {trees.targets}, "base_values");
}

Results classify_by_trees(const Call& call) {
  const Index classes = std::ssize(class_labels(call));
  TreeEnsemble trees = trees_by_ids(call, "class", classes);
  const auto has_votes_only_for = [&](Index target) {
    return classes == 2 && std::ranges::all_of(trees.votes, [&](const auto& vote) {
             return vote.target == target;
           });
  };
  // Exporters give two classes one score, which they put in either column. It is a probability if
  // no vote is negative, as in a random forest.
  const Transform transform = transform_of(call);
  const bool is_margin =
      transform == Transform::logistic ||
      std::ranges::any_of(trees.votes, [](const auto& vote) { return vote.weight < 0; });
  const double boundary = is_margin ? 0 : 0.5;
  if (has_votes_only_for(0)) {
    trees.targets = 1;
    return binary_results(call, cast(tree_scores(call, std::move(trees), "SUM"), f32), is_margin,
                          boundary);
  }
  const bool has_one_score = has_votes_only_for(1);
  const Value scores = tree_scores(call, std::move(trees), "SUM");
  const Value chosen = has_one_score
                           ? cast(greater(squeeze(slice(scores, {{1, 1}}), 1), boundary), i64)
                           : argmax(scores, 1);
  return {labelled(call, chosen), cast(transformed(scores, transform), f32)};
}

Results regress_by_trees(const Call& call) {
  const Value scores =
      tree_scores(call, trees_by_ids(call, "target", call.integer("n_targets", 1)),
                  call.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"}));
  return {cast(transformed(scores, transform_of(call)), f32)};
}

Results evaluate_trees(const Call& call) {
  constexpr std::array<std::string_view, 4> aggregates{"AVERAGE", "SUM", "MIN", "MAX"};
  const auto numbered = [&](const char* name, Index fallback, Index count) {
    const Index number = call.integer(name, fallback);
    if (number < 0 || number >= count)
      fail(Errc::unsupported, "troupe lacks the {} {}", name, number);
    return number;
  };
  const Value scores = tree_scores(call, trees_by_positions(call),
                                   aggregates.at(numbered("aggregate_function", 1, 4)));
  const auto transform = static_cast<Transform>(numbered("post_transform", 0, 5));
  return {cast(transformed(scores, transform), call[0].dtype())};
}

}  // namespace

void add_trees(Converters& all) {
  all["ai.onnx.ml.TreeEnsemble"] = {
      evaluate_trees,
      "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs "
      "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true "
      "nodes_modes nodes_splits nodes_trueleafs nodes_truenodeids post_transform tree_roots"};
  all["ai.onnx.ml.TreeEnsembleClassifier"] = {
      classify_by_trees,
      "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
      "class_weights_as_tensor classlabels_int64s nodes_falsenodeids nodes_featureids "
      "nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes "
      "nodes_nodeids nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor "
      "post_transform"};
  all["ai.onnx.ml.TreeEnsembleRegressor"] = {
      regress_by_trees,
      "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids "
      "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
      "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
      "nodes_values_as_tensor post_transform target_ids target_nodeids target_treeids "
      "target_weights target_weights_as_tensor"};
}

}  // namespace troupe::detail::onnx::ml
