#include "tests/release/0.1/user.hpp"

namespace user {
namespace {

TEST(Release01, Types) {
  static_assert(TROUPE_VERSION_MAJOR > 0 || TROUPE_VERSION_MINOR >= 1);
  EXPECT_TRUE(version().starts_with(std::to_string(TROUPE_VERSION_MAJOR) + '.'));
  static_assert(Element<bool> && dtype_of<double> == f64 && DType::u8 == u8);
  static_assert(size_of(i64) == 8 && is_floating(f32) && to_string(boolean) == "bool");
  EXPECT_EQ(visit_dtype(i32, [](auto zero) { return sizeof zero; }), 4U);

  const Shape open{any_dim, 3};
  const Shape known(std::vector<std::int64_t>{2, 3});
  EXPECT_THAT(known.dims(), ElementsAre(2, 3));
  EXPECT_TRUE(open.is_compatible(known) && !open.is_known() && open != known);
  EXPECT_TRUE(known.rank() == 2 && known[-1] == 3 && known.size() == 6 && Shape().size() == 1);
  EXPECT_GE(Shape::max_rank, 8);
  EXPECT_EQ(to_string(open), "[?, 3]");
  const TensorType type{f32, known};
  EXPECT_TRUE(type.bytes() == 24 && type == TensorType({.dtype = f32, .shape = {2, 3}}));
  EXPECT_EQ(to_string(type), "f32[2, 3]");

  EXPECT_TRUE(Device() == Device::cpu() && Device().is_cpu() && Device::cuda(1).index() == 1);
  EXPECT_EQ(to_string(Device::cuda()), "cuda:0");
}

TEST(Release01, Tensors) {
  const Tensor square = tensor({1, 2, 3, 4}, {2, 2});
  EXPECT_TRUE(square && !Tensor() && square.size() == 4 && square.bytes().size() == 16);
  EXPECT_EQ(square.type(), TensorType({square.dtype(), square.shape()}));
  EXPECT_THAT(square.rows(1, 2).values<int>(), ElementsAre(3, 4));
  EXPECT_THAT(square.reshape({4}), tensor_eq(tensor(std::vector{1, 2, 3, 4}, {4})));
  EXPECT_EQ(scalar(0.5).item<double>(), 0.5);

  Tensor sevens = Tensor::generate<int>({2}, [](std::span<int> all) { std::ranges::fill(all, 7); });
  Tensor copy = sevens;
  sevens = Tensor::full({i32, {2}}, 7);
  EXPECT_THAT(Tensor(std::move(copy)), tensor_eq(sevens));

  const auto owner = std::make_shared<float>(3.F);
  const Tensor borrowed = Tensor::borrow({f32, {1}}, owner.get(), owner);
  EXPECT_EQ(from_dlpack(to_dlpack(borrowed)).values<float>().data(), owner.get());
}

TEST(Release01, Errors) {
  const std::source_location here = std::source_location::current();
  const Error error = Error::blame("writer", failure(), here);
  EXPECT_EQ(error.code(), Errc::io);
  EXPECT_EQ(error.message(), "no disk");
  EXPECT_EQ(error.subject(), "writer");
  EXPECT_EQ(error.where().line(), here.line());
  EXPECT_TRUE(error.cause());
  EXPECT_THAT(error.what(), testing::StartsWith("io: writer"));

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

using Release01Arrays = OnAStage;

TEST_F(Release01Arrays, AreComputedCountedAndReleased) {
  const MemoryScope scope = runtime.memory(Device::cpu()).nest({.name = "fit", .max_bytes = 4096});
  EXPECT_TRUE(scope.device().is_cpu() && scope.path() == "cpu/fit" && !Array());
  const Array x = scope.array(tensor({1.F, 2.F}));
  const Array kept = runtime.memory().enter(x);
  {
    const Tape tape;
    const Array watched = tape.watch(x);
    const Array slope = gradients(sum(square(watched)), {watched})[0];
    EXPECT_THAT(slope.async_read(later()).get(), tensor_eq(tensor({2.F, 4.F})));
  }
  scope.release_all_except({x});
  scope.async_settle(later()).get();
  EXPECT_EQ(scope.live_bytes(), 8);
  EXPECT_GT(scope.peak_bytes(), 8);
  const LiveTensor live = scope.tensors().at(0);
  EXPECT_TRUE(live.type == x.type() && live.bytes == 8 && live.scope == "cpu/fit");
  EXPECT_THAT(live.origin, HasSubstr("tensors_test.cpp"));
  scope.release_all();
  scope.settle();
  scope.trim();
  EXPECT_TRUE(x.is_released());
  EXPECT_THAT(kept.read(), tensor_eq(tensor({1.F, 2.F})));
}

}  // namespace
}  // namespace user
