#pragma once

#include <gmock/gmock.h>

#include <troupe/dataset.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/files.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {

/// The features and the labels.
inline NamedTensors all_of(const DataRows& rows) {
  const std::vector<Tensor> parts = rows.read(0, rows.size());
  NamedTensors named{{"features", parts[0]}};
  if (parts.size() > 1) named["labels"] = parts[1];
  return named;
}

inline void expect_same_rows(const Dataset& got, const Dataset& wanted) {
  EXPECT_TRUE(is_same(all_of(got.train), all_of(wanted.train)));
  EXPECT_EQ(got.class_names, wanted.class_names);
  EXPECT_EQ(got.checksum, wanted.checksum);
}

}  // namespace troupe::test
