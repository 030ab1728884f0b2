#pragma once

#include <exception>

#include <troupe/error.hpp>

namespace troupe::detail {

/// `thrown` itself if it is one, and else what it says.
Error as_error(const std::exception_ptr& thrown);

/// Whether `error` is only how an await ends when it is cancelled.
bool is_cancellation(const std::exception_ptr& error);

}  // namespace troupe::detail
