#include <gmock/gmock.h>

#include <troupe/error.hpp>

namespace troupe::test {
namespace {

TEST(Errors, BlamingASubjectKeepsTheCodeTheMessageAndTheCause) {
  const std::exception_ptr cause = std::make_exception_ptr(Error(Errc::io, "no disk"));
  const std::source_location here = std::source_location::current();
  const Error error = Error::blame("writer", cause, here);
  EXPECT_EQ(error.code(), Errc::io);
  EXPECT_EQ(error.message(), "no disk");
  EXPECT_EQ(error.subject(), "writer");
  EXPECT_EQ(error.where().line(), here.line());
  EXPECT_EQ(error.cause(), cause);
  EXPECT_EQ(error.what(),
            "io: writer (error_test.cpp:" + std::to_string(here.line()) + "): no disk");
}

TEST(Errors, EachCodeIsPrintedAsItsName) {
  std::string names;
  for (const Errc code : {Errc::invalid_argument, Errc::shape_mismatch, Errc::type_mismatch,
                          Errc::not_found, Errc::already_exists, Errc::no_gradient, Errc::cancelled,
                          Errc::closed, Errc::deadline_exceeded, Errc::released, Errc::overloaded,
                          Errc::stale, Errc::would_deadlock, Errc::out_of_memory, Errc::io,
                          Errc::bad_format, Errc::unsupported, Errc::unavailable, Errc::failed})
    names += std::string(to_string(code)) + ' ';
  EXPECT_EQ(names,
            "invalid_argument shape_mismatch type_mismatch not_found already_exists no_gradient "
            "cancelled closed deadline_exceeded released overloaded stale would_deadlock "
            "out_of_memory io bad_format unsupported unavailable failed ");
}

}  // namespace
}  // namespace troupe::test
