#pragma once

#include <list>
#include <mutex>
#include <optional>

#include <troupe/generator.hpp>

#include "actors/jobs/serving/predictor_actor.hpp"

namespace troupe::detail {

/// One prompt, and what is generated from it. Only its generator touches it once it is submitted.
struct Sequence {
  enum class State : std::uint8_t { waiting, running, ended };
  using Read = Reply<std::optional<Index>>;

  std::vector<Index> tokens;  ///< The prompt, and then the new tokens.
  SamplingOptions sampling;   ///< Its `max_tokens` is not 0.
  Index prompt_length = std::ssize(tokens);
  Index computed = 0;          ///< How many tokens are in the cache.
  Index read = prompt_length;  ///< The position of the first token that no reader has taken.
  State state = State::waiting;
  bool is_in_step = false;
  bool runs_alone = false;  ///< Whether it shared a step that failed, and has not been tried since.
  Cache cache{};            ///< It is empty unless memory is reserved for the sequence.
  std::exception_ptr error{};
  emergency::Deque<Read> readers{};

  Index capacity() const { return prompt_length + sampling.max_tokens; }
  Index generated() const { return std::ssize(tokens) - prompt_length; }
  Index uncomputed() const { return std::ssize(tokens) - computed; }
};

/// Sequences wait for cache memory in order of arrival, and then run until they end. One step is in
/// progress at a time, and it is a run of the predictor's session. If a step fails, each of its
/// sequences is tried again alone, which is safe since it has left their caches valid.
class GeneratorActor final : public Service {
 public:
  using SequencePtr = std::shared_ptr<Sequence>;

  GeneratorActor(Place place, const Predictor& model, const GeneratorOptions& options);

  struct Submit {
    SequencePtr sequence;
  };
  /// Reads are answered in order of arrival.
  struct Next {
    SequencePtr sequence;
    Sequence::Read reply;
  };
  struct Cancel {
    SequencePtr sequence;
  };
  /// Admits sequences, and starts a step if none is in progress.
  struct Advance {};
  struct StepEnded {
    std::exception_ptr error;
    std::vector<Tensor> results;
  };
  /// Refuses later sequences, and is answered when no earlier one is left.
  struct Drain {
    Reply<void> reply;
  };

  void on(Submit& message);
  void on(Next& message);
  void on(Cancel& message);
  void on(Advance& message);
  void on(StepEnded& message);
  void on(Drain& message);
  void on(Withdraw& message);
  void on(Stop& message);

  void withdraw(RequestId id) override { send(*this, Withdraw{id}); }
  void stop(Reply<void> reply) override { send(*this, Stop{std::move(reply)}); }

  // From any thread.
  GeneratorStats stats() const;
  const Decoder::Facts& facts() const { return facts_; }
  Index max_length() const { return options_.max_length; }

 private:
  using Counter = std::int64_t GeneratorStats::*;

  struct Member {
    SequencePtr sequence;
    Index count;  // Of its tokens in the step.
  };
  /// The run that is in progress. One with no members has the model's own plan compiled, which must
  /// come first, since it decides in which forms the weights are kept.
  struct Step {
    std::vector<Member> members{};
    RequestId run = 0;
  };

  void add_details(ActorSnapshot& snapshot) const override;
  /// Calls `edit(stats_)` under the lock, and recounts the waiting and running sequences.
  template <class Edit>
  void update_stats(Edit edit);
  bool is_ready(const Sequence& sequence) const;
  /// Sends `Advance`, so that the messages that have already arrived are handled before it.
  void advance_soon();
  void admit();
  std::vector<Member> next_members() const;
  void start_step();
  void run_members(Step& step);
  /// Makes room for the steps' working memory, by having one running sequence wait again.
  void preempt();
  void take_token(const SequencePtr& sequence, Index token);
  void finish(SequencePtr sequence, Counter outcome, const std::exception_ptr& error = nullptr);
  void free_cache(Sequence& sequence);
  void abandon_step_if_unwanted();
  static void answer_readers(Sequence& sequence);

  std::shared_ptr<const Decoder> decoder_;  // It keeps the weights, and is null after a stop.
  const Decoder::Facts facts_ = decoder_->facts;
  const GeneratorOptions options_;  // With the limits that follow from the model.
  const std::shared_ptr<Ledger> ledger_;
  Predictor model_;  // Null once the generator has stopped.
  std::list<SequencePtr> waiting_;
  std::list<SequencePtr> running_;  // The one that was longest ago in a step is first.
  std::optional<Step> step_;
  bool is_model_compiled_ = false;
  bool is_memory_full_ = false;  // If so, no sequence is admitted until a cache has been freed.
  bool is_advance_sent_ = false;
  std::exception_ptr stop_error_;  // For new sequences, once the generator is stopping.
  emergency::Vector<Reply<void>> drain_replies_;

  // Other threads read this under the lock. Only the actor changes it, so it reads it without.
  mutable std::mutex mutex_;
  GeneratorStats stats_;
};

}  // namespace troupe::detail
