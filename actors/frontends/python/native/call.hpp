#pragma once

#include <memory>
#include <utility>

#include <troupe/request.hpp>

#include "bindings.hpp"

// How Python waits for troupe. A binding passes `use_request` to an `async_` call, and returns
// `make_call` of the result. Python then calls `wait()` on that, or awaits `_calls.finish(call)`.
namespace troupe::python {

/// Starts `request`, and waits with the GIL released until it is done. If a signal's handler
/// raises, as that of Ctrl-C does, this cancels the request and throws the handler's exception.
void wait_until_done(RequestBase& request);

/// A call that starts when Python first waits for it. Dropping it cancels it.
class Call {
 public:
  struct Body {
    virtual ~Body() = default;
    virtual RequestBase& request() = 0;
    virtual nb::object result() = 0;
  };

  explicit Call(std::unique_ptr<Body> body) : body_(std::move(body)) {}
  Call(Call&&) noexcept = default;
  Call& operator=(Call&&) = delete;
  ~Call();

  /// Throws once the call is closed.
  RequestBase& request();
  /// Gives the result of a call that is done, or throws its error, and closes the call.
  nb::object result();
  /// Cancels the call if it is not done, and lets go of its arguments.
  void close();

 private:
  std::unique_ptr<Body> body_;
};

/// A `Call` whose result stubs show as `Result`.
template <class Result>
struct CallOf : Call {
  CallOf(Call call) : Call(std::move(call)) {}
};

/// A call whose result is `convert(request.get())`. `convert` runs with the GIL, and returns
/// something that nanobind can cast.
template <class T, class Convert>
CallOf<std::invoke_result_t<Convert&, T>> make_call(Request<T> request, Convert convert) {
  struct Body final : Call::Body {
    Body(Request<T> held, Convert function) : own(std::move(held)), convert(std::move(function)) {}
    RequestBase& request() override { return own; }
    nb::object result() override { return nb::cast(convert(own.get())); }
    Request<T> own;
    Convert convert;
  };
  return Call(std::make_unique<Body>(std::move(request), std::move(convert)));
}

template <class T>
CallOf<T> make_call(Request<T> request) {
  return make_call(std::move(request), [](T value) { return value; });
}

/// A call whose result is `None`.
CallOf<std::nullptr_t> make_call(Request<void> request);

}  // namespace troupe::python

/// That of `nb::typed` would copy the call.
template <class Result>
struct nanobind::detail::type_caster<troupe::python::CallOf<Result>> {
  using Call = troupe::python::Call;
  static constexpr auto Name = make_caster<typed<Call, Result>>::Name;  // NOLINT(*-naming)

  static handle from_cpp(Call&& call, rv_policy /*policy*/, cleanup_list* cleanup) noexcept {
    return make_caster<Call>::from_cpp(std::move(call), rv_policy::move, cleanup);
  }
};
