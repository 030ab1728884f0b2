#include <cstring>

#include "actors/runtime/buckets.hpp"
#include "tests/support/ranks.hpp"

namespace troupe::test {
namespace {

/// Each schedule has from 1 to 5 ranks.
struct Collectives : OnStage {
  /// Starts `call` on every rank, beginning with a random one. Time may pass between the starts, so
  /// one rank can get ahead of the next.
  template <class Call>
  auto staggered(Call call) {
    const int first = stage.choose(size);
    auto outcomes = several(size, [&](int i) {
      stage.advance(stage.choose(2) * 10us);
      return call(job[(first + i) % size].cluster);
    });
    std::ranges::rotate(outcomes, outcomes.end() - first);
    return outcomes;
  }

  int size = 1 + stage.choose(5);
  StagedJob job{stage, size};
  std::mt19937 random{1};
};

STAGE_TEST(Collectives, AnAllReduceGivesEveryRankTheBitsOfASumInPairs) {
  // The lengths range from empty to one so long that every rank adds up a slice.
  const std::int64_t length = std::array{0, 1, 17, 5'400, 21'003}.at(stage.choose(5));
  const auto parts = several(size, [&](int) { return random_tensor(random, {f32, {length}}); });
  const Graph graph;
  const auto constants = several(size, [&](int rank) { return graph.constant(parts[rank]); });
  const Tensor wanted = evaluate(detail::sum_in_pairs(constants));
  for (const auto& sum : staggered([&](const Cluster& cluster) {
         return cluster.async_all_reduce(parts[cluster.rank()], ReduceOp::sum, stage.capture());
       })) {
    EXPECT_TRUE(is_same(sum.get(), wanted));
  }
}

STAGE_TEST(Collectives, EachReductionWorksOnEachTypeAndSeveralMayBeUnderWay) {
  const double n = size;
  const std::map<ReduceOp, std::vector<double>> results{
      {ReduceOp::sum, {n * (n + 1) / 2, (10 * n) - (n * (n - 1) / 2)}},
      {ReduceOp::mean, {(n + 1) / 2, 10 - ((n - 1) / 2)}},
      {ReduceOp::min, {1, 11 - n}},
      {ReduceOp::max, {n, 10}}};
  const TensorType type{std::array{f32, f64, i32, i64, u8, f16, i8}.at(stage.choose(7)), {2, 1}};
  std::vector<std::pair<Outcome<Tensor>, Tensor>> calls;
  for (int rank = 0; rank < size; ++rank) {
    const Tensor own = from_doubles({rank + 1.0, 10.0 - rank}, type);
    for (const auto& [reduction, wanted] : results) {
      if (reduction == ReduceOp::mean && !is_floating(type.dtype)) continue;
      calls.emplace_back(job[rank].cluster.async_all_reduce(own, reduction, stage.capture()),
                         from_doubles(wanted, type));
    }
  }
  for (const auto& [outcome, wanted] : calls) EXPECT_TRUE(is_same(outcome.get(), wanted));
}

STAGE_TEST(Collectives, ABroadcastAndAGatherHaveAnyRoot) {
  const int root = stage.choose(size);
  const auto parts = several(size, [&](int rank) {
    return random_tensor(random, {rank % 2 == 0 ? f64 : u8, {rank, 3000}}, 0, 9);
  });
  const auto copies = staggered([&](const Cluster& cluster) {
    const Tensor given = cluster.rank() == root ? parts[root] : Tensor();
    return cluster.async_broadcast(given, root, stage.capture());
  });
  const auto gathered = staggered([&](const Cluster& cluster) {
    return cluster.async_gather(parts[cluster.rank()], root, stage.capture());
  });
  for (int rank = 0; rank < size; ++rank) {
    EXPECT_TRUE(is_same(copies[rank].get(), parts[root]));
    EXPECT_TRUE(is_same(gathered[root].get().at(rank), parts[rank]));
    EXPECT_EQ(gathered[rank].get().size(), rank == root ? size : 0);
  }
}

STAGE_TEST(Collectives, NoRankPassesABarrierBeforeTheLastHasCome) {
  const int last = stage.choose(size);
  std::vector<Outcome<>> early;
  for (int rank = 0; rank < size; ++rank) {
    if (rank != last) early.push_back(job[rank].cluster.async_barrier(stage.capture()));
  }
  stage.advance(1ms);
  for (const Outcome<>& outcome : early) EXPECT_FALSE(outcome.is_done());
  job[last].cluster.barrier();
  for (const Outcome<>& outcome : early) EXPECT_FALSE(error_of(outcome));
}

STAGE_TEST(Collectives, ChannelsHaveOrdersOfTheirOwn) {
  const auto calls = staggered([&](const Cluster& cluster) {
    std::map<int, Outcome<Tensor>> sums;
    for (int i = 0; i < 3; ++i) {
      const int number = (i + cluster.rank()) % 3;
      sums.emplace(number, cluster.channel(std::to_string(number))
                               .async_all_reduce(scalar(number), ReduceOp::sum, stage.capture()));
    }
    return sums;
  });
  for (const auto& sums : calls) {
    for (const auto& [number, sum] : sums) EXPECT_EQ(sum.get().item<int>(), number * size);
  }
}

STAGE_TEST(Collectives, BadArgumentsAreRefusedAndTheJobGoesOn) {
  const Cluster& cluster = job[0].cluster;
  EXPECT_FAILS(Errc::invalid_argument, "no rank 5", cluster.broadcast(scalar(1), 5));
  EXPECT_FAILS(Errc::invalid_argument, "no rank -1", cluster.gather(scalar(1), -1));
  EXPECT_FAILS(Errc::invalid_argument, "no rank 9", cluster.send(scalar(1), 9));
  EXPECT_FAILS(Errc::invalid_argument, "no rank 9", cluster.receive(9));
  EXPECT_FAILS(Errc::type_mismatch, "(mean) of i32", cluster.all_reduce(scalar(1), ReduceOp::mean));
  EXPECT_FAILS(Errc::type_mismatch, "bool", cluster.all_reduce(scalar(true), ReduceOp::max));
  EXPECT_FAILS(Errc::invalid_argument, "null", cluster.all_reduce({}, ReduceOp::sum));
  EXPECT_FAILS(Errc::invalid_argument, "null", cluster.broadcast({}, 0));
  EXPECT_FAILS(Errc::invalid_argument, "null", cluster.gather({}, 0));
  EXPECT_FAILS(Errc::invalid_argument, "null", cluster.send({}, 0));
  for (const auto& met : staggered([&](auto& one) { return one.async_barrier(stage.capture()); }))
    EXPECT_FALSE(error_of(met));
}

struct ThreeRanks : OnStage {
  StagedJob job{stage, 3};
};

STAGE_TEST(ThreeRanks, CallsThatDoNotMatchStopTheJobAndAreNamed) {
  const int odd = stage.choose(3);
  const bool differs_in_root = stage.choose(2) == 1;
  const auto calls = job.on_each([&](Rank& rank) {
    const int own = rank.cluster.rank() == odd ? 2 : 1;
    return differs_in_root ? rank.cluster.async_broadcast(scalar(1), own, stage.capture())
                           : rank.cluster.async_all_reduce(Tensor::full({f32, {own}}, 1),
                                                           ReduceOp::sum, stage.capture());
  });
  stage.run_until([&] { return job.has_ended(0) && job.has_ended(1) && job.has_ended(2); });
  const std::string odd_call = differs_in_root ? "broadcast from rank 2" : "(sum) of f32[2]";
  EXPECT_TRUE(is_error(calls[odd].error(), Errc::invalid_argument, odd_call));
  for (int rank = 0; rank < 3; ++rank)
    EXPECT_TRUE(is_error(job[rank].events.errors.at(0), Errc::invalid_argument, odd_call));
}

STAGE_TEST(ThreeRanks, ACancelledCollectiveStillDoesItsPart) {
  const auto start = [&](int rank) {
    return job[rank].cluster.async_all_reduce(scalar(rank + 1), ReduceOp::sum, stage.capture());
  };
  const Outcome cancelled = start(0);
  stage.yield();
  cancelled.cancel();
  EXPECT_TRUE(is_error(error_of(cancelled), Errc::cancelled));
  for (const auto& sum : {start(1), start(2)}) EXPECT_EQ(sum.get().item<int>(), 6);
}

STAGE_TEST(ThreeRanks, WhatIsSentArrivesInOrderAndOnlySixteenWaitUnreceived) {
  const auto sends =
      several(20, [&](int i) { return job[2].cluster.async_send(scalar(i), 1, stage.capture()); });
  job[2].cluster.channel("other").send(scalar(-1), 1);
  job[1].cluster.send(scalar(-2), 1);
  stage.advance(1ms);
  for (int i = 0; i < 20; ++i) EXPECT_EQ(sends[i].is_done(), i < 16) << i;
  sends[17].cancel();
  EXPECT_TRUE(is_error(error_of(sends[17]), Errc::cancelled));
  for (int i = 0; i < 19; ++i) EXPECT_EQ(job[1].cluster.receive(2).item<int>(), i < 17 ? i : i + 1);
  EXPECT_EQ(job[1].cluster.receive(1).item<int>(), -2);
  job.end(2);
  EXPECT_FAILS(Errc::closed, "rank 2 has ended", job[1].cluster.receive(2));
  EXPECT_EQ(job[1].cluster.channel("other").receive(2).item<int>(), -1);
}

LONG_STAGE_TEST(ThreeRanks, AnAllReducesBufferIsReusedUnlessItIsHeldAndIsFreedWhenIdle) {
  const auto sum_of = [&](double value) {
    const Tensor own = Tensor::full({f32, {30'000}}, value);
    const auto sums = job.on_each([&](Rank& rank) {
      return rank.cluster.async_all_reduce(own, ReduceOp::sum, stage.capture());
    });
    stage.advance(1ms);
    return sums[0].get();
  };
  const auto bytes = [&] { return job[0].runtime.snapshot().find("cluster")->bytes; };
  Tensor first = sum_of(1);
  const std::byte* second = sum_of(2).bytes().data();
  const std::int64_t kept = bytes();
  EXPECT_EQ(sum_of(3).bytes().data(), second);
  EXPECT_EQ(bytes(), kept);
  EXPECT_EQ(first.values<float>().back(), 3);
  first = {};
  stage.advance(3s);
  EXPECT_EQ(bytes(), 0);
}

TEST(RanksOnThreads, ExchangeTensorsOfSeveralPieces) {
  const TensorType type{u8, {(17 << 20) + 3}};
  const Tensor wanted = Tensor::full(type, 3);
  on_threads(2, [&](Runtime&, const Cluster& cluster) {
    const Tensor sum = cluster.all_reduce(Tensor::full(type, cluster.rank() + 1), ReduceOp::sum);
    EXPECT_EQ(std::memcmp(sum.bytes().data(), wanted.bytes().data(), type.bytes()), 0);
  });
}

}  // namespace
}  // namespace troupe::test
