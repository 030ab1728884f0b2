#include "io/onnx/execution.hpp"

#include "io/onnx/tracer.hpp"

namespace troupe::detail::onnx {
namespace {

// A loop is unrolled until the fragment has this many instructions. The fragment then ends at the
// next backward jump.
constexpr int longest_unrolling = 20'000;

bool is_small(const Tensor& tensor) { return tensor.type().bytes() <= Tracer::small_bytes; }

class FragmentTracer final : public Tracer {
 public:
  FragmentTracer(const Code& code, int position, const HeldRegisters& registers,
                 TraceBudget& budget)
      : Tracer(code, Graph(), position, budget),
        registers_(registers),
        fragment_{.begin = position} {}

  Fragment trace() {
    while (position() < code().end() && fragment_.is_reusable) {
      const int before = position();
      if (!step()) break;
      if (++steps_ > longest_unrolling && position() <= before) break;
    }
    fragment_.end = position();
    for (const auto& [where, slot] : slots()) {
      if (slot.is_written && code().registers[where].first_write < position() &&
          position() <= code().registers[where].last_use) {
        add_write(where, slot);
      }
    }
    return std::move(fragment_);
  }

 private:
  struct Source {
    std::size_t read;
    std::size_t part;
  };

  Item load(Register where) override {
    if (const Tensor& constant = code().registers[where].constant)
      return graph().constant(constant);
    const auto found = registers_.find(where);
    require(found != registers_.end(), "it reads a value that nothing gives");
    const Held& held = found->second;
    Fragment::Access& read =
        fragment_.reads.emplace_back(Fragment::Access{where, {}, held.is_sequence});
    Item item;
    item.is_sequence = held.is_sequence;
    for (const Tensor& tensor : held.tensors) {
      const Value value = held.is_pinned ? graph().constant(tensor)
                                         : graph().input(std::to_string(sources_.size()),
                                                         tensor.dtype(), tensor.shape());
      sources_[&node_of(value)] = {fragment_.reads.size() - 1, read.parts.size()};
      read.parts.push_back({value, held.is_pinned ? tensor : Tensor()});
      item.values.push_back(value);
    }
    return item;
  }

  /// An op that needs the elements of a large tensor gets a fragment to itself. That fragment is
  /// not cached, since the cache would have to keep the tensor and compare it in every run.
  Tensor reveal(const Value& value) override {
    const auto found = sources_.find(&node_of(value));
    if (found == sources_.end()) return {};
    Fragment::Access& read = fragment_.reads[found->second.read];
    const Tensor& tensor = registers_.at(read.where).tensors[found->second.part];
    if (!is_small(tensor)) {
      if (steps_ > 0) return {};
      fragment_.is_reusable = false;
      return tensor;
    }
    // The fragment keeps a copy, since the caller may change a borrowed buffer once the run has
    // ended.
    return read.parts[found->second.part].elements =
               copy_to_tensor(tensor.type(), tensor.bytes().data(), nullptr, {});
  }

  void add_write(Register where, const Slot& slot) {
    // A register that a loop writes is never pinned, since every iteration would then need a
    // fragment of its own.
    Fragment::Access write{
        where,
        {},
        slot.item.is_sequence,
        fragment_.is_reusable && slot.is_whole && !code().registers[where].is_written_in_loop,
        !slot.is_whole};
    for (const Value& value : slot.item.values) {
      const Tensor& constant = node_of(value).constant;
      write.parts.push_back({value, constant});
      write.is_pinned = write.is_pinned && constant && is_small(constant);
      if (!constant) fragment_.fetches.push_back(value);
    }
    fragment_.writes.push_back(std::move(write));
  }

  const HeldRegisters& registers_;
  Fragment fragment_;
  std::unordered_map<const Node*, Source> sources_;
  int steps_ = 0;
};

}  // namespace

bool Fragment::suits(int position, const HeldRegisters& registers) const {
  const auto fits = [](const Part& part, const Tensor& tensor) {
    return part.value.type() == tensor.type() &&
           (!part.elements || std::ranges::equal(part.elements.bytes(), tensor.bytes()));
  };
  return position == begin && std::ranges::all_of(reads, [&](const Access& read) {
           const auto held = registers.find(read.where);
           return held != registers.end() && held->second.is_sequence == read.is_sequence &&
                  std::ranges::equal(read.parts, held->second.tensors, fits);
         });
}

std::shared_ptr<const Fragment> FragmentCache::find(int position, const HeldRegisters& registers) {
  const auto found = std::ranges::find_if(
      fragments_, [&](const auto& fragment) { return fragment->suits(position, registers); });
  if (found != fragments_.end()) {
    fragments_.splice(fragments_.begin(), fragments_, found);
    return fragments_.front();
  }
  TraceBudget budget(limits_);
  auto fragment = std::make_shared<const Fragment>(
      FragmentTracer(model().code, position, registers, budget).trace());
  if (!fragment->is_reusable) return fragment;
  fragments_.push_front(fragment);
  if (fragments_.size() > capacity_) fragments_.pop_back();
  return fragment;
}

Execution::Execution(FragmentCache& fragments, std::vector<Tensor> inputs) : fragments_(fragments) {
  for (std::size_t i = 0; i < inputs.size(); ++i)
    registers_[fragments.model().code.inputs[i]].tensors.push_back(std::move(inputs[i]));
}

const Values& Execution::begin_fragment(Feeds& feeds) {
  fragment_ = fragments_.find(position_, registers_);
  feeds.clear();
  for (const Fragment::Access& read : fragment_->reads) {
    const Held& held = registers_.at(read.where);
    for (std::size_t i = 0; i < read.parts.size(); ++i) {
      const Value& value = read.parts[i].value;
      if (!node_of(value).constant) feeds.push_back({value, held.tensors[i]});
    }
  }
  return fragment_->fetches;
}

void Execution::end_fragment(std::vector<Tensor> results) {
  position_ = fragment_->end;
  for (const Fragment::Access& read : fragment_->reads) {
    if (fragments_.model().code.registers[read.where].last_use < position_)
      registers_.erase(read.where);
  }
  auto next = results.begin();
  for (const Fragment::Access& write : fragment_->writes) {
    Held& held = registers_[write.where];
    if (!write.appends) held.tensors.clear();
    held.is_sequence = write.is_sequence;
    held.is_pinned = write.is_pinned;
    for (const Fragment::Part& part : write.parts)
      held.tensors.push_back(part.elements ? Tensor(part.elements) : std::move(*next++));
  }
}

std::vector<Tensor> Execution::outputs() const {
  std::vector<Tensor> tensors;
  for (const Register output : fragments_.model().code.outputs) {
    const Held& held = registers_.at(output);
    require(!held.is_sequence && !held.tensors.empty(), "an output of the model is not a tensor");
    tensors.push_back(held.tensors[0]);
  }
  return tensors;
}

}  // namespace troupe::detail::onnx
