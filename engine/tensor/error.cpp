#include <troupe/error.hpp>

#include <fmt/core.h>

#include <new>

#include "engine/tensor/fail.hpp"
#include "kernels/core/bad_operand.hpp"

namespace troupe {

std::string detail::with_line(std::string_view subject, std::source_location where) {
  if (where.line() == 0) return std::string(subject);
  const std::string_view path = where.file_name();
  return fmt::format("{} ({}:{})", subject, path.substr(path.rfind('/') + 1), where.line());
}

struct Error::Data {
  Errc code = Errc::failed;
  std::string message;
  std::string subject;
  std::source_location where;
  std::exception_ptr cause;
  std::string text;

  std::string text_without_code() const {
    return subject.empty() ? message
                           : fmt::format("{}: {}", detail::with_line(subject, where), message);
  }
};

std::string_view to_string(Errc code) {
  switch (code) {
    case Errc::invalid_argument: return "invalid_argument";
    case Errc::shape_mismatch: return "shape_mismatch";
    case Errc::type_mismatch: return "type_mismatch";
    case Errc::not_found: return "not_found";
    case Errc::already_exists: return "already_exists";
    case Errc::no_gradient: return "no_gradient";
    case Errc::cancelled: return "cancelled";
    case Errc::closed: return "closed";
    case Errc::deadline_exceeded: return "deadline_exceeded";
    case Errc::released: return "released";
    case Errc::overloaded: return "overloaded";
    case Errc::stale: return "stale";
    case Errc::would_deadlock: return "would_deadlock";
    case Errc::out_of_memory: return "out_of_memory";
    case Errc::io: return "io";
    case Errc::bad_format: return "bad_format";
    case Errc::unsupported: return "unsupported";
    case Errc::unavailable: return "unavailable";
    case Errc::failed: break;
  }
  return "failed";
}

Error::Error(Data data) {
  data.text = fmt::format("{}: {}", to_string(data.code), data.text_without_code());
  data_ = std::make_shared<const Data>(std::move(data));
}

Error::Error(Errc code, std::string message)
    : Error(Data{.code = code, .message = std::move(message)}) {}

Error Error::blame(std::string subject, std::exception_ptr cause, std::source_location where) {
  Data data{.message = "an unknown exception",
            .subject = std::move(subject),
            .where = where,
            .cause = cause};
  try {
    if (cause) std::rethrow_exception(cause);
  } catch (const Error& error) {
    data.code = error.code();
    data.message = error.data_->text_without_code();
  } catch (const kernels::BadOperand& error) {
    data.code = Errc::invalid_argument;
    data.message = error.what();
  } catch (const std::bad_alloc&) {
    data.code = Errc::out_of_memory;
    data.message = "an allocation failed";
  } catch (const std::exception& error) {
    data.message = error.what();
  } catch (...) {
  }
  return Error(std::move(data));
}

const char* Error::what() const noexcept { return data_->text.c_str(); }
Errc Error::code() const noexcept { return data_->code; }
const std::string& Error::message() const noexcept { return data_->message; }
const std::string& Error::subject() const noexcept { return data_->subject; }
std::string Error::description() const {
  return subject().empty() ? message() : subject() + ": " + message();
}
std::source_location Error::where() const noexcept { return data_->where; }
std::exception_ptr Error::cause() const noexcept { return data_->cause; }

}  // namespace troupe
