#pragma once

// The tests of this folder are a program written against release 0.1. They use each public
// function, and must pass unchanged in every later release: see docs/compatibility.md.
#include <troupe/rl.hpp>
#include <troupe/testkit.hpp>

#include "tests/support/files.hpp"

namespace user {

using namespace troupe;
using namespace troupe::testkit;
using namespace std::chrono_literals;
using test::data_file;
using test::Scratch;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;
using testing::SizeIs;

/// Each call is made in both of its forms, and `later` makes the asynchronous one give an
/// `Outcome`.
class OnAStage : public testing::Test {
 protected:
  Tensor value_of(const Value& value) const {
    return Session(runtime, value.graph()).run({}, value);
  }
  auto later() const { return stage.capture(); }

  Stage stage;
  Runtime& runtime = stage.runtime();
  Graph graph{{.seed = 1}};
};

inline std::exception_ptr failure() { return std::make_exception_ptr(Error(Errc::io, "no disk")); }

inline Signature scaling(const Value& x, double factor) {
  return {.inputs = {{.name = "x", .value = x}}, .outputs = {{.name = "y", .value = x * factor}}};
}

}  // namespace user
