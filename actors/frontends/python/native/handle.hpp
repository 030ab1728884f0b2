#pragma once

#include <fmt/format.h>

#include <memory>

#include <troupe/predictor.hpp>
#include <troupe/supervisor.hpp>

#include "call.hpp"
#include "gil.hpp"

namespace troupe::python {

/// Python's reference to a `T` of troupe's, which `release` can end before the object is dropped.
/// The GIL guards it, so a function that releases the GIL must first copy what `get` returns.
template <class T>
class Handle {
 public:
  Handle(const char* kind, T held) : kind_(kind), held_(std::make_unique<T>(std::move(held))) {}
  Handle(Handle&&) noexcept = default;
  Handle& operator=(Handle&&) = delete;
  ~Handle() { release(); }

  bool is_open() const { return held_ != nullptr; }
  const T& get() const {
    if (!held_) throw Error(Errc::closed, fmt::format("the {} is closed", kind_));
    return *held_;
  }
  void release() {
    std::unique_ptr<T> last = std::move(held_);
    if (!last) return;
    const WithoutGil released;  // Freeing a model's weights takes a while.
    last.reset();
  }

 private:
  const char* kind_;
  std::unique_ptr<T> held_;
};

/// An actor under a supervisor of its own, since only stopping that cancels the actor's work.
template <class Actor>
class Supervised {
 public:
  template <class Options>
  Supervised(const Runtime& runtime, const Predictor& model, const Options& options)
      : supervisor_(std::make_unique<Supervisor>(runtime, SupervisorOptions{.name = options.name})),
        actor_(*supervisor_, model, options) {}
  Supervised(Supervised&&) noexcept = default;
  Supervised& operator=(Supervised&&) = delete;
  /// Dropping a supervisor waits for it to stop, except on a thread of the runtime, such as that of
  /// a handler.
  ~Supervised() {
    if (!supervisor_) return;
    try {
      supervisor_->async_stop([kept = *supervisor_](const std::exception_ptr&) {});
    } catch (
        const std::exception&) {  // NOLINT(bugprone-empty-catch): a forked child stops nothing.
    }
  }

  const Actor* operator->() const { return &actor_; }
  const Actor& operator*() const { return actor_; }
  Request<void> async_stop(UseRequest token) const { return supervisor_->async_stop(token); }

 private:
  std::unique_ptr<Supervisor> supervisor_;
  Actor actor_;
};

/// Binds what `troupe._closing.Closing` calls. `cancel` ends all of the actor's work.
template <class T>
nb::class_<Handle<T>> bind_handle(nb::module_& module, const char* name) {
  return nb::class_<Handle<T>>(module, name)
      .def_prop_ro("is_open", &Handle<T>::is_open)
      .def("cancel",
           [](const Handle<T>& self) { return make_call(self.get().async_stop(use_request)); })
      .def("release", &Handle<T>::release);
}

}  // namespace troupe::python
