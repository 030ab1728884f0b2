#pragma once

#include <gtest/gtest.h>

#include <exception>
#include <functional>
#include <string_view>

#include <troupe/error.hpp>

namespace troupe::test {

/// Whether `error` is an `Error` with that code, whose `what()` holds `fragment`.
testing::AssertionResult is_error(const std::exception_ptr& error, Errc code,
                                  std::string_view fragment = "");

/// What `action` throws, or null.
std::exception_ptr thrown_by(const std::function<void()>& action);

}  // namespace troupe::test

/// Expects the expression after `fragment` to throw such an `Error`.
#define EXPECT_FAILS(code, fragment, ...)                                                       \
  EXPECT_TRUE(::troupe::test::is_error(::troupe::test::thrown_by([&] { (void)(__VA_ARGS__); }), \
                                       code, fragment))
