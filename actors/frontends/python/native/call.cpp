#include "call.hpp"

#include <nanobind/stl/vector.h>
#include <nanobind/typing.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <list>
#include <mutex>
#include <vector>

#include "arrays.hpp"
#include "gil.hpp"

namespace troupe::python {
namespace {

/// Tells one event loop which of its calls are done, through a descriptor that the loop watches.
/// The calls in flight share the state, so the descriptor stays open when the loop is gone.
class Notifier {
 public:
  Notifier() {
    if (state_->descriptor >= 0) return;
    PyErr_SetFromErrno(PyExc_OSError);
    nb::raise_python_error();
  }

  int fileno() const { return state_->descriptor; }

  /// Starts `call`. Returns true if it is done already, and otherwise `take` will give `key`.
  bool start(Call& call, std::uint64_t key) {
    RequestBase& request = call.request();
    // The list's node is made here, because the thread that answers must not fail to allocate.
    auto notify = [state = state_, node = Keys{key}]() mutable {
      const std::lock_guard lock(state->mutex);
      if (state->done.empty()) ::eventfd_write(state->descriptor, 1);
      state->done.splice(state->done.end(), node);
    };
    const WithoutGil released;
    return request.start(std::move(notify));
  }

  std::vector<std::uint64_t> take() {
    release_borrowed_arrays();
    const std::lock_guard lock(state_->mutex);
    eventfd_t count = 0;
    ::eventfd_read(state_->descriptor, &count);
    const Keys done = std::exchange(state_->done, {});
    return {done.begin(), done.end()};
  }

 private:
  using Keys = std::list<std::uint64_t>;

  struct State {
    ~State() { ::close(descriptor); }
    const int descriptor = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    std::mutex mutex;
    Keys done;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

bool wait_briefly(RequestBase& request) {
  const WithoutGil released;
  return request.wait_for(signal_interval);
}

}  // namespace

void wait_until_done(RequestBase& request) {
  while (!wait_briefly(request)) {
    if (PyErr_CheckSignals() == 0) continue;
    nb::python_error raised;
    request.cancel();
    // The call has usually ended after this, but an op that cannot stop must not hold up Ctrl-C.
    wait_briefly(request);
    release_borrowed_arrays();
    throw std::move(raised);
  }
}

Call::~Call() {
  if (body_) close();
}

RequestBase& Call::request() {
  if (!body_) throw nb::value_error("the call is over");
  return body_->request();
}

nb::object Call::result() {
  request();
  Call closed_on_return(std::move(body_));
  return closed_on_return.body_->result();
}

void Call::close() {
  body_.reset();
  const nb::error_scope pending_error;
  release_borrowed_arrays();
}

CallOf<std::nullptr_t> make_call(Request<void> request) {
  struct Body final : Call::Body {
    explicit Body(Request<void> held) : own(std::move(held)) {}
    RequestBase& request() override { return own; }
    nb::object result() override {
      own.get();
      return nb::none();
    }
    Request<void> own;
  };
  return Call(std::make_unique<Body>(std::move(request)));
}

void bind_call(nb::module_& module) {
  module.attr("T") = nb::type_var("T");
  nb::class_<Call>(module, "Call", nb::is_generic(), nb::sig("class Call(typing.Generic[T])"))
      .def(
          "wait",
          [](Call& self) {
            Call closed_on_return(std::move(self));
            wait_until_done(closed_on_return.request());
            return closed_on_return.result();
          },
          nb::sig("def wait(self) -> T"))
      .def("result", &Call::result, nb::sig("def result(self) -> T"))
      .def("close", &Call::close);
  nb::class_<Notifier>(module, "Notifier")
      .def(nb::init<>())
      .def("fileno", &Notifier::fileno)
      .def("start", &Notifier::start,
           nb::sig("def start(self, call: Call[T], key: int, /) -> bool"))
      .def("take", &Notifier::take);
}

}  // namespace troupe::python
