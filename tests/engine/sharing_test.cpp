#include <gmock/gmock.h>

#include <troupe/dlpack.hpp>
#include <troupe/ops.hpp>
#include <troupe/unshare.hpp>

#include "engine/plan/interpreter.hpp"
#include "engine/tensor/dlpack_versioned.hpp"
#include "engine/tensor/pooled_tensor.hpp"
#include "tests/support/errors.hpp"
#include "tests/support/tensors.hpp"

namespace troupe::test {
namespace {

TEST(BorrowedTensor, SharesItsElementsAndHoldsTheirOwner) {
  auto buffer = std::make_shared<std::vector<float>>(std::vector{1.F, 2.F, 3.F, 4.F});
  const std::weak_ptr watched = buffer;
  Tensor rows = Tensor::borrow({f32, {2, 2}}, buffer->data(), buffer).rows(1, 2);
  EXPECT_EQ(rows.values<float>().data(), buffer->data() + 2);
  EXPECT_FAILS(Errc::invalid_argument, "aligned",
               Tensor::borrow({f32, {1}}, &rows.bytes()[1], buffer));
  buffer.reset();
  EXPECT_FALSE(watched.expired());
  rows = {};
  EXPECT_TRUE(watched.expired());
}

TEST(BorrowedTensor, IsNeverWrittenTo) {
  std::vector<float> mine{1, 2};
  const Graph graph;
  const Variable v = graph.variable("v", {f32, {2}}, [&](const TensorType& type, std::uint64_t) {
    return Tensor::borrow(type, mine.data(), nullptr);
  });
  detail::VariableTable table;
  detail::interpret({}, {assign_add(v, 1)}, table, {});
  EXPECT_TRUE(is_same(detail::interpret({}, {v}, table, {})[0], tensor({2.F, 3.F})));
  EXPECT_THAT(mine, testing::ElementsAre(1, 2));
}

TEST(DlPack, SharesEveryTypeBothWays) {
  std::mt19937 random(2);
  for (const DType dtype : all_dtypes()) {
    const Tensor ours = random_tensor(random, {dtype, {2, 3}}, 0, 9);
    DLManagedTensor* managed = to_dlpack(ours);
    EXPECT_EQ(managed->dl_tensor.dtype.bits, 8 * size_of(dtype));
    EXPECT_THAT(std::span(managed->dl_tensor.strides, 2), testing::ElementsAre(3, 1));
    const Tensor back = from_dlpack(managed);
    EXPECT_EQ(back.type(), ours.type());
    EXPECT_EQ(back.bytes().data(), ours.bytes().data());
  }
}

TEST(DlPack, GivesEachTypeTheCodeOfTheSpecification) {
  using Codes = std::initializer_list<std::pair<DType, int>>;
  for (const auto& [dtype, code] : Codes{{i8, 0}, {u64, 1}, {f16, 2}, {bf16, 4}, {boolean, 6}}) {
    DLManagedTensor* managed = to_dlpack(Tensor::full({dtype, {0}}, 0));
    EXPECT_EQ(managed->dl_tensor.dtype.code, code);
    EXPECT_EQ(managed->dl_tensor.data, nullptr);
    EXPECT_EQ(from_dlpack(managed).dtype(), dtype);
  }
}

TEST(DlPack, TheVersionedFormIsReadOnlyAndAnotherMajorVersionIsRefused) {
  static_assert(offsetof(DLManagedTensorVersioned, dl_tensor) == 32);
  const Tensor ours = tensor({Float16(1), Float16(2)});
  DLManagedTensorVersioned* managed = to_dlpack_versioned(ours);
  EXPECT_EQ(managed->version.major, 1U);
  EXPECT_EQ(managed->flags, 1U);
  managed->version = {2, 0};
  EXPECT_FAILS(Errc::unsupported, "DLPack 2.0", from_dlpack(managed));
  managed->version = {1, 9};
  const Tensor back = from_dlpack(managed);
  EXPECT_EQ(back.type(), ours.type());
  EXPECT_EQ(back.bytes().data(), ours.bytes().data());
}

TEST(DlPack, CopiesAStridedTensorAndGivesEachBackOnce) {
  std::array<float, 7> elements{0, 1, 2, 3, 4, 5, 6};
  std::array<std::int64_t, 2> shape{3, 2};
  std::array<std::int64_t, 2> strides{1, 3};
  int given_back = 0;
  DLManagedTensor theirs{
      {elements.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), strides.data(), 4},
      &given_back,
      [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  EXPECT_TRUE(is_same(from_dlpack(&theirs), tensor({1.F, 4.F, 2.F, 5.F, 3.F, 6.F}, {3, 2})));
  EXPECT_EQ(given_back, 1);

  theirs.dl_tensor.strides = nullptr;
  Tensor shared = from_dlpack(&theirs);
  EXPECT_EQ(shared.values<float>().data(), &elements[1]);
  EXPECT_EQ(given_back, 1);
  shared = {};
  EXPECT_EQ(given_back, 2);

  theirs.dl_tensor.dtype.bits = 8;
  EXPECT_FAILS(Errc::unsupported, "8 bits", from_dlpack(&theirs));
  EXPECT_EQ(given_back, 2);
}

TEST(Unshare, CopiesOnlyWhatSomethingElseCanRead) {
  const auto is_copied = [](Tensor given) {
    const std::byte* const before = given.bytes().data();
    const bool was_unshared = is_unshared(given);
    const std::span<std::byte> elements = unshare(given);
    EXPECT_EQ(elements.data(), given.bytes().data());
    EXPECT_EQ(elements.data() == before, was_unshared);
    EXPECT_EQ(given.values<int>()[0], 1);
    return !was_unshared;
  };
  const Tensor kept = tensor({1, 2});
  EXPECT_TRUE(is_copied(kept));
  EXPECT_TRUE(is_copied(kept.reshape({2, 1})));
  EXPECT_TRUE(is_copied(Tensor::borrow(kept.type(), kept.bytes().data(), nullptr)));
  EXPECT_FALSE(is_copied(tensor({1, 2})));
  Tensor whole = tensor({1, 2}).reshape({2, 1});
  Tensor part = tensor({1, 2}).rows(0, 1);
  EXPECT_FALSE(is_copied(std::move(whole)));
  EXPECT_TRUE(is_copied(std::move(part)));
}

TEST(Unshare, CountsEveryHandleButAPools) {
  std::optional<detail::PooledTensor> pooled(std::in_place, tensor({1, 2}));
  const Tensor lent = *pooled;
  EXPECT_TRUE(is_unshared(lent));
  const Tensor other = lent;  // NOLINT(performance-unnecessary-copy-initialization)
  EXPECT_FALSE(is_unshared(other));
  pooled.reset();
  EXPECT_FALSE(is_unshared(other));
}

}  // namespace
}  // namespace troupe::test
