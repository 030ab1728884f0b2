#pragma once

#include <list>
#include <unordered_map>

#include "io/onnx/code.hpp"

// A model runs in stages. Each is a graph, traced up to where the code needs the elements of a
// result: for a branch, a loop or a shape. Most models are one stage.
namespace troupe::detail::onnx {

/// What a register holds between stages.
struct Held {
  std::vector<Tensor> tensors;
  bool is_sequence = false;
  /// A small result of shape arithmetic. Later stages take it as a constant, so that they need not
  /// stop for what follows from it.
  bool is_pinned = false;
};

using HeldRegisters = std::unordered_map<Register, Held>;

struct Fragment {
  /// One tensor of a register.
  struct Part {
    Value value;
    /// Where it is read: the stage is only for these elements. Where it is written: its result.
    /// It is null for a part that is only fed or fetched.
    Tensor elements;
  };
  struct Access {
    Register where;
    std::vector<Part> parts;
    bool is_sequence = false;
    bool is_pinned = false;
    bool appends = false;
  };

  bool suits(int position, const HeldRegisters& registers) const;

  int begin = 0;
  int end = 0;
  std::vector<Access> reads;
  std::vector<Access> writes;
  Values fetches;
  bool is_reusable = true;
};

/// The stages of one model. The one that was used longest ago goes first.
class FragmentCache {
 public:
  /// `limits` are for the tracing of each stage.
  FragmentCache(OnnxModel model, std::size_t capacity, const TraceBudget::Limits& limits = {})
      : model_(std::move(model)), capacity_(capacity), limits_(limits) {}

  const Model& model() const { return Model::of(model_); }
  /// Traces it if need be.
  std::shared_ptr<const Fragment> find(int position, const HeldRegisters& registers);

 private:
  OnnxModel model_;
  std::size_t capacity_;
  TraceBudget::Limits limits_;
  std::list<std::shared_ptr<const Fragment>> fragments_;  // The newest is first.
};

/// One run of a model. It computes nothing itself: until it is done, its owner runs what
/// `begin_fragment` asks for, and passes the results to `end_fragment`.
class Execution {
 public:
  /// `inputs` are in the model's order, and fit.
  Execution(FragmentCache& fragments, std::vector<Tensor> inputs);

  bool is_done() const { return position_ == fragments_.model().code.end(); }
  /// Sets `feeds`, and returns what to fetch, which may be nothing.
  const Values& begin_fragment(Feeds& feeds);
  void end_fragment(std::vector<Tensor> results);
  /// In the model's order.
  std::vector<Tensor> outputs() const;

 private:
  FragmentCache& fragments_;
  std::shared_ptr<const Fragment> fragment_;
  HeldRegisters registers_;
  int position_ = 0;
};

}  // namespace troupe::detail::onnx
