#include <mutex>

// The standard library counts the references to an exception where ThreadSanitizer cannot see it.
// So when the last holder destroys the exception, that looks like a race with the other holders'
// reads. The linker routes each way of releasing a reference through this file: the end of a
// handler, of an exception_ptr, and of a future's result. A lock here shows ThreadSanitizer their
// order. A suppression would also hide real races.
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
