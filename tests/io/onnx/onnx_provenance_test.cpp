#include <gtest/gtest.h>

#include <troupe/onnx.hpp>
#include <troupe/ops.hpp>

#include "tests/support/files.hpp"

namespace troupe::test {
namespace {

TEST(OnnxProvenance, OnlyAFileThatTroupeWroteIsAnExport) {
  const Scratch scratch;
  const Value x = Graph().input("x", f32, {1});
  write_onnx(scratch / "model.onnx", {{{"x", x}}, {{"y", x * 2}}});
  EXPECT_TRUE(is_onnx_export(scratch / "model.onnx"));
  EXPECT_FALSE(is_onnx_export(data_file("onnx/mlp/model.onnx")));
  EXPECT_FALSE(is_onnx_export(scratch.write("other.onnx", "weights")));
}

}  // namespace
}  // namespace troupe::test
