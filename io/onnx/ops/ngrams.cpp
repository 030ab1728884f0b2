#include "engine/ops/internal.hpp"
#include "engine/ops/sorting.hpp"
#include "io/onnx/parameters.hpp"

// TfIdfVectorizer, for integer tokens.

namespace troupe::detail::onnx {
namespace {

/// A map of integers as constants of the graph.
class IntegerMap {
 public:
  IntegerMap(const Call& call, const std::map<Index, Index>& entries) {
    call.charge_table({2, std::ssize(entries)});
    // A first entry that maps to nothing keeps every search inside the table.
    Dims keys{std::numeric_limits<Index>::min()};
    Dims values{-1};
    for (const auto& [key, value] : entries) {
      keys.push_back(key);
      values.push_back(value);
    }
    keys_ = call.constant(keys);
    values_ = call.constant(values);
  }

  /// -1 for a key that is not there.
  Value operator()(const Value& keys) const {
    const Value at = upper_bounds(keys_, keys) - 1;
    return where(equal(gather(keys_, at), keys), gather(values_, at), -1);
  }

 private:
  Value keys_;
  Value values_;
};

/// The pool's n-grams as a trie, whose root is node 0.
struct NgramTrie {
  explicit NgramTrie(const Call& call) {
    const Dims pool = call.integers("pool_int64s");
    const Dims indexes = call.integers("ngram_indexes");
    Dims starts = call.integers("ngram_counts");
    starts.push_back(std::ssize(pool));
    constexpr std::string_view rule = "its ngram_counts and ngram_indexes do not fit its pool";
    require(std::ranges::is_sorted(starts) && starts[0] >= 0 && !indexes.empty() &&
                std::ranges::min(indexes) >= 0,
            rule);
    width = (Size(std::ranges::max(indexes)) + 1).number();
    call.charge_table({32, std::ssize(pool)});
    for (const Index token : pool) tokens.try_emplace(token, std::ssize(tokens));
    auto index = indexes.begin();
    for (Index n = 1; n < std::ssize(starts); ++n) {
      for (Index first = starts[n - 1]; first + n <= starts[n]; first += n) {
        require(index != indexes.end(), rule);
        Index node = 0;
        for (const Index token : std::span(pool).subspan(first, n))
          node = children
                     .try_emplace((node * std::ssize(tokens)) + tokens.at(token),
                                  std::ssize(children) + 1)
                     .first->second;
        columns[node] = *index++;
        longest = n;
      }
    }
  }

  std::map<Index, Index> tokens;    ///< A number for each token, from 0 on.
  std::map<Index, Index> children;  ///< By `parent * tokens.size() + token's number`.
  std::map<Index, Index> columns;   ///< Of the result, by the node at which an n-gram ends.
  Index width = 0;
  Index longest = 0;
};

Value ngram_counts(const Call& call, const NgramTrie& trie, const Value& rows) {
  const Index shortest = call.integer("min_gram_length", 1);
  const Index longest = std::min(call.integer("max_gram_length", 1), trie.longest);
  const Index most_skipped = call.integer("max_skip_count", 0);
  require(most_skipped >= 0 && most_skipped < 1 << 20, "its max_skip_count must be from 0 to 2^20");
  const IntegerMap child_of(call, trie.children);
  const IntegerMap column_of(call, trie.columns);
  const Value tokens = IntegerMap(call, trie.tokens)(rows);
  const Value unigrams = child_of(tokens);
  // What is no n-gram has the column -1, and is counted in a spare one at the end.
  Value counts = filled(rows, f32, {size_along(rows, 0), Size(trie.width) + 1}, 0);
  const auto count = [&](const Value& nodes) {
    counts = scatter(counts, column_of(nodes), filled_like(nodes, f32, 1),
                     {1, true, kernels::Binary::add});
  };
  if (shortest <= 1 && longest >= 1) count(unigrams);
  for (Index step = 1; step <= most_skipped + 1 && longest > 1; ++step) {
    Value nodes = unigrams;
    for (Index n = 2; n <= longest; ++n) {
      call.budget.spend_ops(80);
      const Value next = slice(tokens, {{1, (n - 1) * step}});
      nodes = slice(nodes, {{1, 0, -step}});
      nodes = child_of(where(less(next, 0), -1, nodes * std::ssize(trie.tokens) + next));
      if (n >= shortest) count(nodes);
    }
  }
  return slice(counts, {{1, 0, trie.width}});
}

Results vectorized_ngrams(const Call& call) {
  const Value x = cast(call[0], i64);
  require(x.rank() == 1 || x.rank() == 2, "it takes a vector or a matrix of tokens");
  const NgramTrie trie(call);
  const std::string_view mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  Value y = ngram_counts(call, trie, x.rank() == 1 ? unsqueeze(x, 0) : x);
  if (mode == "IDF") y = minimum(y, 1);
  if (const Attribute* weights = call.find("weights");
      weights != nullptr && !weights->reals.empty() && mode != "TF") {
    require(std::ssize(weights->reals) >= trie.width, "it needs a weight for each column");
    y = y *
        call.table({trie.width}, [&](Index i) { return static_cast<float>(weights->reals[i]); });
  }
  return {x.rank() == 1 ? squeeze(y, 0) : y};
}

}  // namespace

void add_ngrams(Converters& all) {
  all["TfIdfVectorizer"] = {vectorized_ngrams,
                            "max_gram_length max_skip_count min_gram_length mode ngram_counts "
                            "ngram_indexes pool_int64s weights"};
}

}  // namespace troupe::detail::onnx
