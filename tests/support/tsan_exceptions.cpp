#include <mutex>

// The standard library counts an exception's holders where ThreadSanitizer cannot see it, so the
// last one's destroying it looks like a race with the others' reads. The linker sends each way of
// letting go through here (the end of a handler, of an exception_ptr, and of a future's result),
// where a lock shows their order. A suppression would hide real races.
namespace {

std::recursive_mutex letting_go;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" {

void __real___cxa_end_catch();
void __real__ZNSt15__exception_ptr13exception_ptr10_M_releaseEv(void* pointer);
void __real__ZNSt13__future_base12_Result_baseD2Ev(void* result);

void __wrap___cxa_end_catch() {
  const std::lock_guard lock(letting_go);
  __real___cxa_end_catch();
}

void __wrap__ZNSt15__exception_ptr13exception_ptr10_M_releaseEv(void* pointer) {
  const std::lock_guard lock(letting_go);
  __real__ZNSt15__exception_ptr13exception_ptr10_M_releaseEv(pointer);
}

void __wrap__ZNSt13__future_base12_Result_baseD2Ev(void* result) {
  const std::lock_guard lock(letting_go);
  __real__ZNSt13__future_base12_Result_baseD2Ev(result);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
