#pragma once

#include <exception>

#include <troupe/error.hpp>

namespace troupe::detail {

/// Returns `thrown` if it is an `Error`, and otherwise an `Error` with the same message.
Error as_error(const std::exception_ptr& thrown);

/// Whether `error` only says that a call was cancelled, in troupe's way or in Asio's.
bool is_cancellation(const std::exception_ptr& error);

}  // namespace troupe::detail
