#include "engine/tensor/storage.hpp"
#include "io/onnx/importer.hpp"
#include "io/onnx/padded_loop.hpp"

// A Loop's body takes the number of the step, a condition and the carried items. It gives the next
// condition, the next carried items, and then one row for each of the loop's scan outputs.
//
// The body is first imported for the very types that the carried items start with. Wherever it
// gives another type, the assumption is loosened and the body is imported again, until what it
// gives fits what it takes.
namespace troupe::detail::onnx {
namespace {

// A graph's loop cannot change the rank of its state, so a step that does is imported ahead of the
// loop. It is typically the first, as when a total starts as the scalar 0.
constexpr Index most_leading_steps = 2;

/// What the body may assume of one carried item.
struct Carried {
  explicit Carried(Item first) : initial(std::move(first)) {
    if (initial.is_sequence) needs_earlier = std::make_shared<bool>();
    reset_types();
  }

  void reset_types() {
    types.clear();
    for (const Value& value : initial.values) types.push_back(symbolic_of(value));
  }

  Item parameter(SubgraphBuilder& builder) const {
    Item item = needs_earlier ? Item::sequence({}) : initial;
    item.needs_earlier = needs_earlier;
    for (std::size_t i = 0; i < item.values.size(); ++i)
      item.values[i] = builder.parameter(types[i]);
    return item;
  }

  /// Loosens the assumptions that `next` breaks, and returns whether there were any.
  bool loosen(Item& next) {
    const Item before = initial;
    give_same_form(initial, next);
    if (!have_same_form(before, initial)) {
      reset_types();
      return true;
    }
    bool is_looser = false;
    for (std::size_t i = 0; i < types.size(); ++i) {
      const Symbolic given = symbolic_of(next.values[i]);
      for (int axis = 0; axis < given.rank(); ++axis) {
        Dim& length = types[i].shape[axis];
        if (length.is_unknown() || length == given.shape[axis]) continue;
        length = Dim::unknown();
        is_looser = true;
      }
    }
    return is_looser;
  }

  Item initial;
  /// One for each of its values. A length that may change from step to step is unknown.
  std::vector<Symbolic> types;
  /// Set for a sequence to which the body only appends. That is no part of the loop's state: what
  /// each step appends is an output, so the time is linear in the number of steps.
  std::shared_ptr<bool> needs_earlier;
};

/// Where a loop stands after the steps that were imported ahead of it.
struct Progress {
  Index steps = 0;
  Value condition;  ///< Null if it is ignored, or known to hold.
  Results carried;
  std::vector<Values> rows;  ///< For each scan output.
};

struct StepResults {
  Value condition;  ///< As in `Progress`.
  Results carried;
  Values rows;
  bool drops_runs = false;  ///< As in `Importer::import_body`.
};

/// The lengths that are known to be the same in every step of `loop`.
std::set<std::pair<Index, const void*>> steady_lengths(const WhileLoop& loop) {
  std::vector<const Node*> outside = loop.body.captures;
  for (const Value& value : loop.state) outside.push_back(&node_of(value));
  std::set<std::pair<Index, const void*>> lengths;
  for (const Node* node : outside) {
    for (const Dim& length : symbolic_of(*node).shape) lengths.insert(length.identity());
  }
  return lengths;
}

class LoopImporter {
 public:
  explicit LoopImporter(const LoopSite& site) : site_(site), call_(site.call) {
    if (call_.has(0)) limit_ = Size(call_[0]);
  }

  void run(Scope& scope) {
    Progress start{.carried = {call_.operands.begin() + 2, call_.operands.end()}};
    if (call_.has(1)) start.condition = unless_true(call_[1]);
    start.rows.resize(site_.body().outputs.size() - 1 - start.carried.size());
    proceed(scope, start);
  }

 private:
  Value unless_true(const Value& given) const {
    const Value condition = as_condition(given);
    const Tensor known = call_.known(condition);
    return known && as_number(known) != 0 ? Value() : condition;
  }

  /// Whether the loop takes the step of that number.
  Value goes_on(const Value& step, const Value& condition) const {
    if (!limit_) return condition ? condition : call_.constant(scalar(true));
    const Value is_below = less(step, limit_->value(step));
    return condition ? where(condition, is_below, condition) : is_below;
  }

  void proceed(Scope& scope, const Progress& progress) {
    const Value enters = goes_on(call_.constant(scalar(progress.steps)), progress.condition);
    std::exception_ptr failure;
    if (const Tensor known = call_.known(enters); !known || as_number(known) != 0) {
      try {
        if (try_loop(scope, progress, enters)) return;
      } catch (const Error& error) {
        if (!can_defer(error, call_.budget)) throw;
        failure = std::current_exception();
      }
    }
    site_.importer.branch(scope, enters, call_.node, [&](Scope& side, bool holds) {
      if (!holds) return finish(side, progress, progress.carried, {});
      if (failure) std::rethrow_exception(failure);
      take_one_step(side, progress);
    });
  }

  Results inputs_of(const Value& step, const Results& carried) const {
    const int rank = call_.has(1) ? call_[1].rank() : 0;
    Results inputs{step, call_.constant(Tensor::full({boolean, Shape(Dims(rank, 1))}, 1))};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    return inputs;
  }

  StepResults import_step(const Scope& scope, const Progress& progress, const Value& step,
                          const Results& carried) const {
    std::vector ranks{-1};
    for (const Item& item : progress.carried) ranks.push_back(rank_of(item));
    for (const Values& rows : progress.rows)
      ranks.push_back(rows.empty() ? -1 : rows[0].rank() - 1);
    bool drops_runs = false;
    StepResults results = results_of(site_.importer.import_body(
        scope, site_.body(), inputs_of(step, carried), site_.context, ranks, &drops_runs));
    results.drops_runs = drops_runs;
    return results;
  }

  StepResults results_of(const Results& outputs) const {
    const auto rows = outputs.begin() + std::ssize(call_.operands) - 1;
    StepResults results{.carried = {outputs.begin() + 1, rows}};
    // A loop that has a limit and was given no condition ignores that of its body.
    if (!limit_ || call_.has(1))
      results.condition = unless_true(tensor_of(outputs[0], "its body's condition"));
    for (const Item& row : std::span(rows, outputs.end()))
      results.rows.push_back(tensor_of(row, "a scan output"));
    return results;
  }

  /// Imports a step ahead of the loop, and then the rest once for each rank that the step may give.
  void take_one_step(Scope& scope, const Progress& progress) {
    if (progress.steps == most_leading_steps)
      fail(Errc::unsupported, "troupe lacks loops whose carried values keep changing rank or type");
    const ModelGraph& body = site_.body();
    const Value number = call_.constant(scalar(progress.steps));
    site_.importer.import_graph(scope, body, inputs_of(number, progress.carried), site_.context);
    scope.join(Scope::Join::if_possible);
    scope.on_each_path([&](Scope& path) {
      Results outputs;
      for (const ValueId id : body.outputs) outputs.push_back(site_.importer.read(path, id));
      StepResults step = results_of(outputs);
      Progress next{progress.steps + 1, step.condition, std::move(step.carried), progress.rows};
      for (std::size_t i = 0; i < step.rows.size(); ++i)
        next.rows[i].push_back(unsqueeze(step.rows[i], 0));
      proceed(path, next);
    });
    scope.release(body.released);
  }

  /// Notes each sequence to which the body does more than append. Returns whether there is one.
  static bool finds_read_sequence(std::vector<Carried>& carried) {
    bool is_found = false;
    for (Carried& one : carried) {
      if (!one.needs_earlier || !*one.needs_earlier) continue;
      one.needs_earlier = nullptr;
      use_whole(one.initial);
      is_found = true;
    }
    return is_found;
  }

  /// Imports one step on `builder`'s parameters. Gives nothing if that must be done again, because
  /// a sequence was wrongly taken to be only appended to.
  std::optional<StepResults> try_step(const Scope& scope, const Progress& progress,
                                      const Value& step, SubgraphBuilder& builder,
                                      std::vector<Carried>& carried) {
    Results parameters;
    for (const Carried& one : carried) {
      call_.budget.spend_ops(std::ssize(one.types));
      parameters.push_back(one.parameter(builder));
    }
    try {
      StepResults results = import_step(scope, progress, step, parameters);
      for (std::size_t i = 0; i < carried.size(); ++i) {
        if (results.carried[i].needs_earlier == parameters[i].needs_earlier) continue;
        use_whole(results.carried[i]);
        use_whole(parameters[i]);
      }
      if (!finds_read_sequence(carried)) return results;
    } catch (const Error& error) {
      if (!can_defer(error, call_.budget) || !finds_read_sequence(carried)) throw;
    }
    return std::nullopt;
  }

  /// Adds the rest of the loop, unless the next step changes the rank or the type of its state.
  bool try_loop(Scope& scope, const Progress& progress, const Value& enters) {
    std::vector<Carried> carried(progress.carried.begin(), progress.carried.end());
    for (;;) {
      SubgraphBuilder builder(call_.graph);
      const Value step = builder.parameter({i64});
      std::optional<StepResults> results = try_step(scope, progress, step, builder, carried);
      if (!results) continue;
      // Where a branch decides the ranks, the first step shows which the later ones must give.
      if (results->drops_runs && progress.steps == 0) return false;
      bool is_looser = false;
      for (std::size_t i = 0; i < carried.size(); ++i) {
        if (carried[i].needs_earlier) continue;
        if (!can_have_same_form(carried[i].initial, results->carried[i])) return false;
        is_looser |= carried[i].loosen(results->carried[i]);
      }
      if (is_looser) continue;
      build_loop(scope, progress, enters, builder, step, carried, *results);
      return true;
    }
  }

  /// Adds to `loop` and to its body's `results` the values that a step appends to a sequence.
  /// Returns the form in which they are added.
  static Item add_appended(const Item& appended, const SubgraphBuilder& builder, WhileLoop& loop,
                           Values& results) {
    StackedSequence block = stacked(appended);
    Values all = results;
    all.push_back(block.rows);
    loop.body = builder.finish(all);
    const auto steady = steady_lengths(loop);
    std::vector<int> varying;
    for (int axis = 0; const Dim& length : symbolic_of(block.rows).shape) {
      if (!length.is_number() && !steady.contains(length.identity())) varying.push_back(axis);
      ++axis;
    }
    for (const int axis : varying) {
      if (axis > 0) block.make_ragged(axis - 1);
    }
    Item form = item_of(block);
    results.insert(results.end(), form.values.begin(), form.values.end());
    const bool count_varies = !varying.empty() && varying[0] == 0;
    loop.padded_axes.push_back(std::move(varying));
    loop.padded_axes.insert(loop.padded_axes.end(), form.ragged_axes.size(),
                            std::vector(count_varies ? 1 : 0, 0));
    return form;
  }

  void build_loop(Scope& scope, const Progress& progress, const Value& enters,
                  const SubgraphBuilder& builder, const Value& step,
                  const std::vector<Carried>& carried, const StepResults& given) const {
    const std::size_t last_id = call_.graph.impl()->last_id();
    const Value next = step + 1;
    Values results{goes_on(next, given.condition), next};
    WhileLoop loop{enters, {call_.constant(scalar(progress.steps))}, {}, {{}}};
    Results last(carried.size());
    for (std::size_t i = 0; i < carried.size(); ++i) {
      if (carried[i].needs_earlier) continue;
      last[i] = carried[i].initial;
      for (std::size_t j = 0; const Symbolic& type : carried[i].types) {
        loop.state.push_back(last[i].values[j]);
        results.push_back(given.carried[i].values[j++]);
        std::vector<int>& padded = loop.padded_axes.emplace_back();
        for (int axis = 0; axis < type.rank() && site_.importer.needs_gradients(); ++axis) {
          if (type.shape[axis].is_unknown()) padded.push_back(axis);
        }
      }
    }
    for (std::size_t i = 0; i < carried.size(); ++i) {
      if (!carried[i].needs_earlier || given.carried[i].values.empty()) continue;
      call_.budget.spend_ops(static_cast<Index>(last_id - node_of(step).id));
      last[i] = add_appended(given.carried[i], builder, loop, results);
    }
    results.insert(results.end(), given.rows.begin(), given.rows.end());
    loop.padded_axes.resize(results.size() - 1);
    loop.body = builder.finish(results);
    call_.budget.spend_ops(static_cast<Index>(last_id - node_of(step).id));

    LoopResults ended = add_padded_loop(loop);
    if (limit_ && !progress.condition && !given.condition) {
      const Size steps = greater_of(*limit_, progress.steps) - progress.steps;
      for (StackedSequence& output : ended.outputs) {
        Sizes sizes = sizes_of(output.rows);
        sizes[0] = steps;
        output.rows = reshape_to(output.rows, sizes);
      }
    }
    auto state = ended.state.begin() + 1;
    auto output = ended.outputs.begin();
    Values made;
    for (std::size_t i = 0; i < carried.size(); ++i) {
      const bool is_appended = carried[i].needs_earlier != nullptr;
      for (Value& value : last[i].values)
        value = is_appended ? concat_padded(*output++, 0) : *state++;
      if (is_appended) last[i] = joined(carried[i].initial, last[i]);
      made.insert(made.end(), last[i].values.begin(), last[i].values.end());
    }
    Values stacks;
    for (; output != ended.outputs.end(); ++output) stacks.push_back(output->rows);
    made.insert(made.end(), stacks.begin(), stacks.end());
    note_new_nodes(made, last_id, title_of(call_.node));
    finish(scope, progress, std::move(last), stacks);
  }

  /// `stacks` has the rows that follow those of `progress`, or is empty if there are none.
  void finish(Scope& scope, const Progress& progress, Results results, const Values& stacks) const {
    for (std::size_t i = 0; i < progress.rows.size(); ++i) {
      Values parts = progress.rows[i];
      if (!stacks.empty()) parts.push_back(stacks[i]);
      if (parts.empty()) parts.push_back(site_.no_rows(1 + results.size()));
      results.emplace_back(parts.size() == 1 ? parts[0] : concat(parts, 0));
    }
    define_outputs(scope, site_.node, std::move(results));
  }

  const LoopSite& site_;
  const Call& call_;
  std::optional<Size> limit_;  // On the number of steps.
};

}  // namespace

void import_loop(Scope& scope, const LoopSite& site) { LoopImporter(site).run(scope); }

}  // namespace troupe::detail::onnx
