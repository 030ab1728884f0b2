#include <troupe/eigen.hpp>

#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

TEST(EigenViews, ShareATensorAndKeepItAlive) {
  Tensor values = tensor({1.F, 2.F, 3.F, 4.F, 5.F, 6.F}, {2, 3});
  const auto matrix = as_matrix<float>(values);
  EXPECT_EQ(matrix.data(), values.values<float>().data());
  EXPECT_EQ(as_vector<float>(values)(4), 5);
  EXPECT_FAILS(Errc::type_mismatch, "cannot be read as f64", as_matrix<double>(values));
  EXPECT_FAILS(Errc::shape_mismatch, "not a matrix", as_matrix<float>(values.reshape({6})));
  values = {};
  EXPECT_EQ(matrix(1, 0), 4);
  EXPECT_TRUE(
      is_same(from_eigen(matrix * matrix.transpose()), tensor({14.F, 32.F, 32.F, 77.F}, {2, 2})));
}

TEST(EigenViews, GiveEigensOwnHalfTypes) {
  const Tensor halves = tensor({Float16(1.5), Float16(-2)});
  EXPECT_EQ(as_vector<Float16>(halves).cast<float>().sum(), -0.5);
  EXPECT_TRUE(is_same(from_eigen(as_vector<Float16>(halves).cast<float>().cast<Eigen::bfloat16>()),
                      tensor({BFloat16(1.5), BFloat16(-2)})));
}

TEST(EigenTensors, TakeOverARowMajorMatrixOrAVector) {
  RowMajorMatrix<int> matrix{{1, 2, 3}, {4, 5, 6}};
  const int* elements = matrix.data();
  EXPECT_NE(from_eigen(matrix).values<int>().data(), elements);
  const Tensor taken = from_eigen(std::move(matrix));
  EXPECT_EQ(taken.values<int>().data(), elements);
  EXPECT_TRUE(is_same(taken, tensor({1, 2, 3, 4, 5, 6}, {2, 3})));

  Eigen::ArrayXi vector = Eigen::ArrayXi::LinSpaced(3, 0, 2);
  elements = vector.data();
  EXPECT_TRUE(is_same(from_eigen(vector * 2), tensor({0, 2, 4})));
  EXPECT_EQ(from_eigen(std::move(vector)).values<int>().data(), elements);
}

TEST(EigenTensors, BorrowOnlyWhatIsInRowMajorOrder) {
  const auto owner = std::make_shared<Eigen::MatrixXi>(Eigen::MatrixXi{{1, 2, 3}, {4, 5, 6}});
  const Tensor borrowed = borrow_eigen(owner->transpose(), owner);
  EXPECT_EQ(borrowed.values<int>().data(), owner->data());
  EXPECT_EQ(owner.use_count(), 2);
  EXPECT_TRUE(is_same(borrowed, tensor({1, 4, 2, 5, 3, 6}, {3, 2})));
  EXPECT_TRUE(is_same(borrow_eigen(owner->col(1), owner), tensor({2, 5})));
  EXPECT_FAILS(Errc::invalid_argument, "column-major", borrow_eigen(*owner, owner));
  EXPECT_FAILS(Errc::invalid_argument, "gaps", borrow_eigen(owner->row(0), owner));
  EXPECT_TRUE(is_same(from_eigen(Eigen::MatrixXi(*owner)), tensor({1, 2, 3, 4, 5, 6}, {2, 3})));
}

}  // namespace
}  // namespace troupe::test
