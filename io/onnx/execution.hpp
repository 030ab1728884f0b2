#pragma once

#include <list>
#include <unordered_map>

#include "io/onnx/code.hpp"

// A model runs as a sequence of fragments. A fragment is a graph that was traced up to the point
// where the model needs the elements of a computed result: for a branch, a loop's condition or a
// shape. That fragment is run, and tracing resumes with its results. Most models are a single
// fragment.
namespace troupe::detail::onnx {

/// What a register holds between fragments.
struct Held {
  std::vector<Tensor> tensors;
  bool is_sequence = false;
  /// Whether this is a small result of shape arithmetic. Later fragments take it as a constant, so
  /// that they need not stop again for what is computed from it.
  bool is_pinned = false;
};

using HeldRegisters = std::unordered_map<Register, Held>;

struct Fragment {
  /// One tensor of a register. A register that holds a sequence has several.
  struct Part {
    Value value;
    /// For a part that is read: the elements that the fragment was traced for, and is valid only
    /// for. For a part that is written: its value, if tracing already computed it. It is null for a
    /// part that is simply fed or fetched.
    Tensor elements;
  };
  /// The fragment's read or write of one register.
  struct Access {
    Register where;
    std::vector<Part> parts;
    bool is_sequence = false;
    bool is_pinned = false;
    bool appends = false;
  };

  /// Whether this fragment can run at `position` on these registers.
  bool suits(int position, const HeldRegisters& registers) const;

  int begin = 0;
  int end = 0;
  std::vector<Access> reads;
  std::vector<Access> writes;
  Values fetches;
  bool is_reusable = true;
};

/// The traced fragments of one model. When the cache is full, it drops the least recently used.
class FragmentCache {
 public:
  /// `limits` apply to the tracing of each fragment.
  FragmentCache(OnnxModel model, std::size_t capacity, const TraceBudget::Limits& limits = {})
      : model_(std::move(model)), capacity_(capacity), limits_(limits) {}

  const Model& model() const { return Model::of(model_); }
  /// The fragment that starts at `position` and suits `registers`. It is traced if none is cached.
  std::shared_ptr<const Fragment> find(int position, const HeldRegisters& registers);

 private:
  OnnxModel model_;
  std::size_t capacity_;
  TraceBudget::Limits limits_;
  std::list<std::shared_ptr<const Fragment>> fragments_;  // The most recently used is first.
};

/// One run of a model. It computes nothing itself. Until `is_done`, its owner calls
/// `begin_fragment`, runs the feeds and fetches that it gives, and passes the results to
/// `end_fragment`.
class Execution {
 public:
  /// `inputs` must be in the model's order, and must fit its ports.
  Execution(FragmentCache& fragments, std::vector<Tensor> inputs);

  bool is_done() const { return position_ == fragments_.model().code.end(); }
  /// Sets `feeds`, and returns what to fetch, which may be nothing.
  const Values& begin_fragment(Feeds& feeds);
  void end_fragment(std::vector<Tensor> results);
  /// The model's outputs, in its own order.
  std::vector<Tensor> outputs() const;

 private:
  FragmentCache& fragments_;
  std::shared_ptr<const Fragment> fragment_;
  HeldRegisters registers_;
  int position_ = 0;
};

}  // namespace troupe::detail::onnx
