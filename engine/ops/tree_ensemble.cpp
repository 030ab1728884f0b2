#include "engine/ops/tree_ensemble.hpp"

#include <cmath>
#include <cstring>
#include <map>
#include <numeric>

#include "engine/ops/builtin.hpp"

namespace troupe::detail {
namespace {

namespace forest = kernels::forest;

void require_position(Index position, Index count, const char* kind) {
  if (position < 0 || position >= count)
    fail(Errc::bad_format, "its trees name the {} {}, but there are {}", kind, position, count);
}

/// A node's test as a step function of the key. Its outcome is `first` for the least key, and
/// changes above each of the `edges`, which are in order.
struct KeyTest {
  KeyTest(const TreeEnsemble& trees, const TreeEnsemble::Node& node) {
    using enum TreeEnsemble::Test;
    const TreeEnsemble::Test test = node.test;
    const bool is_ordered = test != equal && test != unequal && test != member;
    const std::span numbers =
        test == member ? std::span(trees.members).subspan(node.members.begin, node.members.size())
                       : std::span(&node.threshold, 1);
    std::vector<forest::Key> keys;
    for (const double number : numbers) {
      if (!std::isnan(number)) keys.push_back(forest::key_of(number));
    }
    std::ranges::sort(keys);
    keys.erase(std::ranges::unique(keys).begin(), keys.end());
    for (const forest::Key key : keys) {
      if (!is_ordered || test == below || test == at_least) edges.push_back(key - 1);
      if (!is_ordered || test == at_most || test == above) edges.push_back(key);
    }
    first = test == unequal || (!keys.empty() && (test == at_most || test == below));

    const bool missing_is_first = (node.missing_is_true || test == unequal) == first;
    missing = missing_is_first ? std::numeric_limits<forest::Key>::min()
                               : std::numeric_limits<forest::Key>::max();
    // Only a missing value can be above infinity.
    if (edges.empty() || (!missing_is_first && edges.size() % 2 == 0))
      edges.push_back(forest::key_of(std::numeric_limits<double>::infinity()));
  }

  std::vector<forest::Key> edges;
  bool first = false;
  forest::Key missing = 0;
};

/// The tables of `forest::Forest`, made from a checked `TreeEnsemble`.
class ForestLayout {
 public:
  explicit ForestLayout(const TreeEnsemble& source)
      : source_(source), subtrees_(source.nodes.size()) {
    if (source.nodes.size() + source.members.size() + source.votes.size() + source.roots.size() >
        std::size_t{1} << 29U)
      fail(Errc::unsupported, "its trees have more than the limit of 2^29 nodes and weights");
    sort_votes();
    for (const Index root : source.roots) {
      build_from(root);
      trees.push_back({place(subtrees_[root]), subtrees_[root].depth});
    }
  }

  std::vector<forest::Column> columns;
  std::vector<forest::Tree> trees;
  std::vector<forest::Node> nodes;
  std::vector<forest::Votes> votes;
  std::vector<std::uint32_t> vote_targets;
  std::vector<double> vote_weights;

 private:
  /// A node whose descendants have their places. It can itself be placed any number of times.
  struct Subtree {
    enum class State : std::uint8_t { unseen, entered, built };

    forest::Node top{};
    forest::Votes votes{};
    std::uint32_t depth = 0;
    State state = State::unseen;
  };

  void sort_votes() {
    for (const TreeEnsemble::Vote& vote : source_.votes) {
      require_position(vote.leaf, std::ssize(source_.nodes), "node");
      require_position(vote.target, source_.targets, "target");
      ++subtrees_[vote.leaf].votes.end;
    }
    for (std::uint32_t total = 0; Subtree & subtree : subtrees_) {
      const std::uint32_t count = subtree.votes.end;
      subtree.votes = {total, total};
      total += count;
    }
    vote_targets.resize(source_.votes.size());
    vote_weights.resize(source_.votes.size());
    for (const TreeEnsemble::Vote& vote : source_.votes) {
      const std::uint32_t at = subtrees_[vote.leaf].votes.end++;
      vote_targets[at] = static_cast<std::uint32_t>(vote.target);
      vote_weights[at] = vote.weight;
    }
  }

  /// Builds the subtrees under `root`, depth first. A tree may be too deep for recursion.
  void build_from(Index root) {
    using enum Subtree::State;
    std::vector<Index> stack;
    const auto push = [&](Index node) {
      require_position(node, std::ssize(source_.nodes), "node");
      if (subtrees_[node].state == entered)
        fail(Errc::bad_format, "a tree's branches form a cycle");
      stack.push_back(node);
    };
    for (push(root); !stack.empty();) {
      const TreeEnsemble::Node& node = source_.nodes[stack.back()];
      Subtree& subtree = subtrees_[stack.back()];
      const bool branches = node.test != TreeEnsemble::Test::leaf;
      if (branches && subtree.state == unseen) {
        subtree.state = entered;
        push(node.if_true);
        push(node.if_false);
        continue;
      }
      if (branches && subtree.state == entered) subtree = branch(node);
      subtree.state = built;
      stack.pop_back();
    }
  }

  Subtree branch(const TreeEnsemble::Node& node) {
    if (node.feature < 0 || node.feature > std::numeric_limits<std::int32_t>::max())
      fail(Errc::bad_format, "its trees name the feature {}", node.feature);
    const KeyTest test(source_, node);
    const auto [column, is_new] =
        column_numbers_.try_emplace({node.feature, test.missing}, columns.size());
    if (is_new) columns.push_back({node.feature, test.missing});
    const Subtree& if_true = subtrees_[node.if_true];
    const Subtree& if_false = subtrees_[node.if_false];
    return test.first ? search(column->second, test.edges, if_true, if_false)
                      : search(column->second, test.edges, if_false, if_true);
  }

  /// A binary search that leads to `even` if the key is above an even number of the `edges`.
  Subtree search(std::uint32_t column, std::span<const forest::Key> edges, const Subtree& even,
                 const Subtree& odd) {
    if (edges.empty()) return even;
    const std::size_t middle = edges.size() / 2;
    const Subtree low = search(column, edges.first(middle), even, odd);
    const bool keeps_parity = middle % 2 == 1;
    const Subtree high = search(column, edges.subspan(middle + 1), keeps_parity ? even : odd,
                                keeps_parity ? odd : even);
    const std::uint32_t next = place(low);
    place(high);
    return {.top = {edges[middle], column, next}, .depth = 1 + std::max(low.depth, high.depth)};
  }

  std::uint32_t place(const Subtree& subtree) {
    const auto at = static_cast<std::uint32_t>(nodes.size());
    nodes.push_back(subtree.depth == 0 ? forest::Node{.next = at} : subtree.top);
    votes.push_back(subtree.votes);
    return at;
  }

  const TreeEnsemble& source_;
  std::vector<Subtree> subtrees_;  // For each node of the source.
  std::map<std::pair<Index, forest::Key>, std::uint32_t> column_numbers_;
};

struct ForestSpec {
  Index features = 0;  ///< How many a row must have at least.
  Index targets = 0;
  forest::Aggregate aggregate = forest::Aggregate::sum;
  Index steps = 0;  ///< For one row, at most.
};

/// Its operands are the rows, and then the tables of a `ForestLayout` in their order.
class TreeEnsembleOp final : public Builtin {
 public:
  explicit TreeEnsembleOp(const ForestSpec& spec)
      : Builtin("tree_ensemble", {{"targets", spec.targets}, {"aggregate", spec.aggregate}}),
        spec_(spec) {}

  TensorType infer(const Operands& in) const override {
    if (in[0].dtype != f32 && in[0].dtype != f64) refuse_dtype(in[0]);
    in.require_rank(0, 2);
    if (in[0].shape[1] != any_dim && in[0].shape[1] < spec_.features)
      fail(Errc::shape_mismatch, "the trees read {} features, which {} lacks", spec_.features,
           in[0]);
    return {in[0].dtype, {in[0].shape[0], spec_.targets}};
  }

  int kept_axis(SymbolicOperands /*in*/, OperandAxis from) const override {
    return from.operand == 0 && from.axis == 0 ? 0 : -1;
  }
  DeviceSupport device_support() const override { return DeviceSupport::none; }

  Kernel prepare(const KernelSetup& setup) const override {
    return setup.out.dtype == f32 ? kernel_for<float>(setup) : kernel_for<double>(setup);
  }

 private:
  /// A chain of pieces computes a block of rows, and each piece takes some of the trees.
  template <class Real>
  Kernel kernel_for(const KernelSetup& setup) const {
    constexpr Index cached_keys = 16'384;
    constexpr Index most_rows = 256;
    const Index rows = setup.in[0].shape[0];
    const Index columns = setup.in[1].bytes() / Index{sizeof(forest::Column)};
    const Index trees = setup.in[2].bytes() / Index{sizeof(forest::Tree)};
    const double cost = static_cast<double>(rows) * ((0.5 * static_cast<double>(spec_.steps)) +
                                                     static_cast<double>(trees + columns));
    const Index pieces = piece_count(setup, cost, Index{1} << 30);
    const Index block_rows = std::clamp(cached_keys / (columns + 1), forest::walks, most_rows);
    const Index blocks = std::min(kernels::ceil_div(rows, forest::walks),
                                  kernels::round_up(kernels::ceil_div(rows, block_rows),
                                                    std::min<Index>(pieces, setup.threads)));
    const Index parts = std::clamp<Index>(pieces / blocks, 1, 1 + (trees / forest::walks));

    const auto compute = [=, spec = spec_,
                          features = setup.in[0].shape[1]](const KernelCall& call) {
      const auto table = [&]<class T>(std::size_t operand, const T*) {
        return static_cast<const T*>(call.input_data(operand));
      };
      forest::Forest<Real> all{.targets = spec.targets, .aggregate = spec.aggregate};
      all.columns = {table(1, all.columns.data()), static_cast<std::size_t>(columns)};
      all.trees = {table(2, all.trees.data()), static_cast<std::size_t>(trees)};
      all.nodes = table(3, all.nodes);
      all.votes = table(4, all.votes);
      all.vote_targets = table(5, all.vote_targets);
      all.vote_weights = table(6, all.vote_weights);
      const Range own = share(rows, blocks, call.piece() / parts, forest::walks);
      const Index part = call.piece() % parts;
      auto* const keys = static_cast<forest::Key*>(call.scratch());
      Real* const scores = static_cast<Real*>(call.output_data()) + (own.begin * spec.targets);
      if (part == 0) {
        forest::start(all, static_cast<const Real*>(call.input_data(0)) + (own.begin * features),
                      own.size(), features, keys, scores);
      }
      forest::add_votes(all, share(trees, parts, part, forest::walks), keys, own.size(), scores);
    };
    const Index keys = forest::key_count(share(rows, blocks, 0, forest::walks).size(), columns);
    return {.compute = keep(setup, compute),
            .pieces = blocks * parts,
            .cost = cost,
            .scratch_bytes = keys * Index{sizeof(forest::Key)},
            .chain_length = parts};
  }

  ForestSpec spec_;
};

/// The bytes of `table`, as a constant in the graph of `beside`.
template <class T>
Value table_constant(const std::vector<T>& table, const Value& beside) {
  const std::span bytes = std::as_bytes(std::span(table));
  const auto copy = [&](std::span<std::uint8_t> out) {
    if (!out.empty()) std::memcpy(out.data(), bytes.data(), bytes.size());
  };
  return beside.graph().constant(Tensor::generate<std::uint8_t>({std::ssize(bytes)}, copy));
}

}  // namespace

Value tree_ensemble(const Arg& x, const TreeEnsemble& trees) {
  if (trees.targets < 1 || trees.targets > std::numeric_limits<std::int32_t>::max())
    fail(Errc::bad_format, "its trees have {} targets", trees.targets);
  const ForestLayout layout(trees);
  ForestSpec spec{.targets = trees.targets, .aggregate = trees.aggregate};
  for (const forest::Column& column : layout.columns)
    spec.features = std::max(spec.features, column.feature + 1);
  for (const forest::Tree& tree : layout.trees) spec.steps += tree.depth;
  const std::vector<double>& weights = layout.vote_weights;
  return make<TreeEnsembleOp>(
      {x, table_constant(layout.columns, x), table_constant(layout.trees, x),
       table_constant(layout.nodes, x), table_constant(layout.votes, x),
       table_constant(layout.vote_targets, x),
       x.dtype() == f64 ? table_constant(weights, x)
                        : table_constant(std::vector<float>(weights.begin(), weights.end()), x)},
      spec);
}

}  // namespace troupe::detail
