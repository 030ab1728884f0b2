#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <chrono>

namespace troupe::python {

/// Calls `function`, which may ask for the GIL, as any Python code may. It must not throw.
///
/// While the interpreter shuts down, Python before 3.14 ends a daemon thread that asks for the GIL
/// with `pthread_exit`, whose unwinding would abort the process at the first `noexcept` function.
/// Such a thread stops here for good instead, as it does in later Pythons. Inlined into a
/// `noexcept` function, this might abort without running its destructors.
template <class Function>
[[gnu::noinline]] void halting_at_exit(Function function) {
  struct HaltIfUnwound {
    ~HaltIfUnwound() {
      while (is_unwinding) ::pause();  // NOLINT(bugprone-infinite-loop)
    }
    bool is_unwinding = true;
  } guard;
  function();
  guard.is_unwinding = false;
}

/// Releases the GIL until the end of the scope.
class WithoutGil {
 public:
  WithoutGil() noexcept : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    halting_at_exit([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

/// The longest that a thread waits before it lets Python handle signals such as Ctrl-C.
inline constexpr std::chrono::milliseconds signal_interval{50};

}  // namespace troupe::python
