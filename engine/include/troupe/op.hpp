#pragma once

#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string_view>
#include <vector>

#include <troupe/graph.hpp>

// The interface for defining an op. The built-in ops use it too.
namespace troupe {
namespace detail {

struct KernelContext;

/// Where one step of a plan finds its operands and its results. `inputs` and `output` are indices
/// into a run's table of addresses, in which further results follow the first.
struct Binding {
  std::span<const int> inputs;
  int output = 0;
  std::span<const TensorType> input_types;
  const TensorType* output_type = nullptr;
};

/// The executor's side of an `AsyncResult`.
class AsyncOutcome {
 public:
  virtual ~AsyncOutcome() = default;
  virtual void settle(std::exception_ptr error, Tensor value) noexcept = 0;
  virtual std::stop_token stop_token() const noexcept = 0;
};

}  // namespace detail

/// The types of an op's operands. When one of the checks below throws, troupe adds the op's name
/// and line to the error. This is a view that is valid only during the call that receives it, so
/// copy the types that a kernel needs.
class Operands {
 public:
  /// For testing `Op::infer`. `types` must outlive this object.
  explicit Operands(std::span<const TensorType> types) : types_(types) {}

  std::size_t size() const noexcept { return types_.size(); }
  /// Throws `Errc::invalid_argument` if there is no such operand.
  const TensorType& operator[](std::size_t operand) const;
  /// Throws `Errc::shape_mismatch` unless that operand has that many dimensions.
  void require_rank(std::size_t operand, int rank) const;
  /// The element type that all operands must share. Throws `Errc::type_mismatch` if they differ.
  DType common_dtype() const;

  // For troupe's own ops, and no part of the API.
  Operands(std::span<const TensorType> types, std::span<const std::int64_t* const> sizes)
      : types_(types), sizes_(sizes) {}
  /// The elements of an operand that holds sizes. In a graph they may be unknown, but they are
  /// always known when a plan is bound.
  std::optional<std::span<const std::int64_t>> sizes(std::size_t operand) const;

 private:
  std::span<const TensorType> types_;
  std::span<const std::int64_t* const> sizes_;
};

/// The memory of one call of a kernel, which is valid only during that call. The output starts out
/// undefined, and overlaps no input.
class KernelCall {
 public:
  /// The whole operand, whichever piece is being computed. Throws unless `T` is its element type.
  template <Element T>
  std::span<const T> input(std::size_t operand) const {
    const Operands types(binding_->input_types);
    const TensorType& type = types[operand];
    return view<const T>(input_data(operand), type);
  }

  /// The whole result. Write only this piece's part of it. Throws unless `T` is its element type.
  template <Element T>
  std::span<T> output() const {
    return view<T>(output_data(), *binding_->output_type);
  }

  /// The memory of `input`, for any element type. `operand` is not checked.
  const void* input_data(std::size_t operand) const noexcept {
    return addresses_[binding_->inputs[operand]];
  }
  /// The memory of `output`, for any element type.
  void* output_data() const noexcept { return addresses_[binding_->output]; }

  /// Which of `Kernel::pieces` to compute.
  std::int64_t piece() const noexcept { return piece_; }
  /// `Kernel::scratch_bytes` of memory that no other call is using. It starts out undefined.
  void* scratch() const noexcept { return scratch_; }

  // For troupe's executors, and no part of the API.
  KernelCall(const detail::Binding& binding, void* const* addresses, std::int64_t piece,
             void* scratch) noexcept
      : binding_(&binding), addresses_(addresses), piece_(piece), scratch_(scratch) {}
  /// For an op with several results. It is null for a result that the run does not use.
  void* output_data(std::size_t result) const noexcept {
    return addresses_[static_cast<std::size_t>(binding_->output) + result];
  }

 private:
  template <class T, class Void>
  static std::span<T> view(Void* data, const TensorType& type) {
    detail::require_dtype(type, dtype_of<std::remove_const_t<T>>);
    return {static_cast<T*>(data), static_cast<std::size_t>(type.shape.size())};
  }

  const detail::Binding* binding_;
  void* const* addresses_;
  std::int64_t piece_;
  void* scratch_;
};

/// How an asynchronous op answers, from any thread. The first answer counts. Dropping every copy
/// without answering fails the run.
class AsyncResult {
 public:
  /// `value` must have the type `KernelSetup::out`, or the run fails.
  void set_value(Tensor value) const noexcept { outcome_->settle(nullptr, std::move(value)); }
  /// Fails the run with `error`.
  void set_error(std::exception_ptr error) const noexcept {
    outcome_->settle(std::move(error), {});
  }
  /// Signalled when the run is cancelled or fails elsewhere. The run then ends without waiting
  /// for the answer.
  std::stop_token stop_token() const noexcept { return outcome_->stop_token(); }

  // For troupe's executors, and no part of the API.
  explicit AsyncResult(std::shared_ptr<detail::AsyncOutcome> outcome)
      : outcome_(std::move(outcome)) {}

 private:
  std::shared_ptr<detail::AsyncOutcome> outcome_;
};

/// An op's computation for fixed shapes. Set exactly one of `compute` and `start`. Runs overlap, so
/// the function may be called from several threads at once. It must not block, and an exception
/// that it throws fails the run.
struct Kernel {
  /// Called once for each piece, in any order unless `chain_length` gives one.
  std::function<void(const KernelCall&)> compute{};
  /// How many parts the work is split into, at least 1. Pieces may run at the same time, so each
  /// must write only its own part of the output.
  std::int64_t pieces = 1;
  /// A rough time for all pieces together, in nanoseconds. Only an op that costs over 5,000 is
  /// worth handing to another thread.
  double cost = 20'000;
  std::int64_t scratch_bytes = 0;  ///< For each call of `compute`: see `KernelCall::scratch`.
  /// Begins asynchronous work on copies of the operands, and returns at once.
  std::function<void(std::vector<Tensor>, AsyncResult)> start{};
  /// For long work that must be done in order. Each run of this many consecutive pieces is a chain,
  /// whose pieces are computed one after another, and keep their scratch memory from one to the
  /// next. The thread can yield between them. It must divide `pieces`.
  std::int64_t chain_length = 1;
};

/// What `Op::prepare` is told. It is valid only during that call.
struct KernelSetup {
  Operands in;       ///< Every dimension is known.
  TensorType out{};  ///< What `Op::infer` gave for `in`.
  int threads = 1;   ///< How many threads may work on the pieces at once.
  const detail::KernelContext* context = nullptr;  ///< troupe's own, and no part of the API.
};

/// What `Op::gradient` is told about one use of the op.
struct Backward {
  std::vector<Value> in{};  ///< The op's operands.
  Value out{};              ///< Its result.
  Value gradient{};         ///< The gradient with respect to `out`.
};

/// An immutable operation with one result. It must not hold values of the graph that it joins,
/// because the op and the graph would then keep each other alive.
class Op {
 public:
  virtual ~Op() = default;

  /// The kind of op, for errors, traces and `Faults::fail_op`. The text must last as long as the
  /// op.
  virtual std::string_view name() const = 0;
  /// The type of the result. It is called when the graph is built, where dimensions may be
  /// `any_dim`, and again whenever a run brings other shapes, with all dimensions known.
  virtual TensorType infer(const Operands& in) const = 0;
  /// Makes the kernel for the shapes in `setup`. It is called whenever a run brings other shapes.
  virtual Kernel prepare(const KernelSetup& setup) const = 0;
  /// The gradient with respect to one operand, built from ops, or a null value if it is zero.
  /// It must have the type and the shape of that operand. By default it throws `Errc::no_gradient`.
  virtual Value gradient(const Backward& backward, std::size_t operand) const;
};

/// Adds `op` to the graph of `operands`, of which there must be at least one.
Value apply_op(std::shared_ptr<const Op> op, const std::vector<Arg>& operands);

}  // namespace troupe
