#include "tests/support/errors.hpp"

namespace troupe::test {

testing::AssertionResult is_error(const std::exception_ptr& error, Errc code,
                                  std::string_view fragment) {
  if (!error) return testing::AssertionFailure() << "there was no error";
  try {
    std::rethrow_exception(error);
  } catch (const Error& ours) {
    const bool matches =
        ours.code() == code && std::string_view(ours.what()).find(fragment) != std::string::npos;
    return testing::AssertionResult(matches) << "the error is " << ours.what();
  } catch (const std::exception& other) {
    return testing::AssertionFailure() << "it is no troupe::Error: " << other.what();
  }
}

std::exception_ptr thrown_by(const std::function<void()>& action) {
  try {
    action();
  } catch (...) {
    return std::current_exception();
  }
  return nullptr;
}

}  // namespace troupe::test
