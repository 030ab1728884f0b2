#include "actors/core/scheduler/errors.hpp"

#include <boost/asio/error.hpp>
#include <boost/asio/multiple_exceptions.hpp>
#include <boost/system/system_error.hpp>

namespace troupe::detail {

Error as_error(const std::exception_ptr& thrown) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& ours) {
    return ours;
  } catch (...) {
    return Error::blame({}, thrown);
  }
}

bool is_cancellation(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Error& ours) {
    return ours.code() == Errc::cancelled;
  } catch (const boost::system::system_error& asios) {
    return asios.code() == boost::asio::error::operation_aborted;
  } catch (const boost::asio::multiple_exceptions& several) {  // From `a || b` and `a && b`.
    return is_cancellation(several.first_exception());
  } catch (...) {
    return false;
  }
}

}  // namespace troupe::detail
