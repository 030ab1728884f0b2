#include "actors/jobs/serving/generator_actor.hpp"

#include "actors/jobs/serving/ask.hpp"
#include "actors/services/arrays/scope_ledger.hpp"
#include "engine/tensor/pages.hpp"

namespace troupe::detail {
namespace {

GeneratorOptions with_limits_of(const Decoder& decoder, GeneratorOptions options) {
  if (std::min(options.max_step_tokens, options.max_unread) < 1 ||
      std::min(options.max_length, options.max_waiting) < 0) {
    fail(Errc::invalid_argument,
         "a generator's max_step_tokens and max_unread must be at least 1, and its other limits at "
         "least 0");
  }
  const Index cached = options.max_cache_bytes / decoder.facts.token_bytes;
  if (cached < 2) {
    fail(Errc::invalid_argument, "max_cache_bytes is {}, but the model needs {} for each token",
         options.max_cache_bytes, decoder.facts.token_bytes);
  }
  for (const Index limit : {cached, decoder.facts.position_limit}) {
    if (limit > 0 && (options.max_length == 0 || limit < options.max_length))
      options.max_length = limit;
  }
  return options;
}

/// It allocates nothing, since the heap may be full.
bool is_lack_of_memory(const std::exception_ptr& failure) {
  try {
    if (failure) std::rethrow_exception(failure);
    return false;
  } catch (const Error& error) {
    return error.code() == Errc::out_of_memory;
  } catch (...) {
    return false;
  }
}

}  // namespace

GeneratorActor::GeneratorActor(Place place, const Predictor& model, const GeneratorOptions& options)
    : Service(std::move(place), "generator", Role::server),
      decoder_(PredictorActor::of(model).decoder(options.names)),
      options_(with_limits_of(*decoder_, options)),
      ledger_(make_ledger(ledger_of(options.memory, *host(), Device::cpu()))),
      model_(model) {}

template <class Edit>
void GeneratorActor::update_stats(Edit edit) {
  const std::lock_guard lock(mutex_);
  edit(stats_);
  stats_.waiting = std::ssize(waiting_);
  stats_.running = std::ssize(running_);
}

GeneratorStats GeneratorActor::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

void GeneratorActor::add_details(ActorSnapshot& snapshot) const {
  const GeneratorStats now = stats();
  snapshot.bytes = now.cache_bytes;
  if (now.running > 0) snapshot.waiting_for.emplace_back("its model or its readers");
}

void GeneratorActor::on(Submit& message) {
  const SequencePtr& sequence = message.sequence;
  if (stop_error_) return finish(sequence, &GeneratorStats::refused, stop_error_);
  try {
    waiting_.push_back(sequence);
    update_stats([](GeneratorStats&) {});
    admit();
    if (std::ssize(waiting_) > options_.max_waiting) {
      fail(Errc::overloaded, "the generator \"{}\" has no cache memory free, and max_waiting is {}",
           path(), options_.max_waiting);
    }
  } catch (...) {
    finish(sequence, &GeneratorStats::refused, std::current_exception());
  }
  advance_soon();
}

void GeneratorActor::on(Next& message) {
  Sequence& sequence = *message.sequence;
  const bool was_ready = is_ready(sequence);
  sequence.readers.push_back(std::move(message.reply));
  answer_readers(sequence);
  if (!was_ready && is_ready(sequence)) advance_soon();
}

void GeneratorActor::on(Withdraw& message) {
  for (const std::list<SequencePtr>* list : {&running_, &waiting_}) {
    for (const SequencePtr& sequence : *list)
      std::erase_if(sequence->readers, [&](const auto& read) { return read.id() == message.id; });
  }
}

void GeneratorActor::on(Cancel& message) {
  Sequence& sequence = *message.sequence;
  if (sequence.read < std::ssize(sequence.tokens)) sequence.error = cancelled_error();
  sequence.read = std::ssize(sequence.tokens);
  if (sequence.state == Sequence::State::ended) return;
  finish(message.sequence, &GeneratorStats::cancelled, cancelled_error());
  abandon_step_if_unwanted();
  advance_soon();
}

void GeneratorActor::on(Drain& message) {
  if (!stop_error_) {
    stop_error_ = std::make_exception_ptr(
        make_error(Errc::closed, "the generator \"{}\" is stopping", path()));
  }
  drain_replies_.push_back(std::move(message.reply));
  advance_soon();
}

void GeneratorActor::on(Stop& message) {
  stop_error_ = cancelled_error();
  for (const std::list<SequencePtr>* list : {&waiting_, &running_}) {
    while (!list->empty()) finish(list->front(), &GeneratorStats::cancelled, stop_error_);
  }
  abandon_step_if_unwanted();
  drain_replies_.push_back(std::move(message.reply));
  advance_soon();
}

void GeneratorActor::advance_soon() {
  // The end of a step advances anyway.
  if (!step_ && !std::exchange(is_advance_sent_, true)) send(*this, Advance{});
}

void GeneratorActor::on(Advance& /*message*/) {
  is_advance_sent_ = false;
  if (step_) return;
  admit();
  start_step();
  if (step_ || !stop_error_ || !running_.empty() || !waiting_.empty()) return;
  model_ = {};
  decoder_.reset();
  for (Reply<void>& reply : std::exchange(drain_replies_, {})) reply.succeed();
}

void GeneratorActor::admit() {
  while (!waiting_.empty() && !is_memory_full_) {
    Sequence& next = *waiting_.front();
    const Index bytes = next.capacity() * facts_.token_bytes;
    if (bytes > options_.max_cache_bytes - stats_.cache_bytes) return;
    try {
      next.cache = decoder_->new_cache(next.capacity(), ledger_.get());
    } catch (...) {
      is_memory_full_ = stats_.cache_bytes > 0;
      if (is_memory_full_) return;
      finish(waiting_.front(), &GeneratorStats::failed, std::current_exception());
      continue;
    }
    next.state = Sequence::State::running;
    running_.splice(running_.end(), waiting_, waiting_.begin());
    update_stats([&](GeneratorStats& stats) { stats.cache_bytes += bytes; });
  }
}

bool GeneratorActor::is_ready(const Sequence& sequence) const {
  return sequence.state == Sequence::State::running &&
         std::ssize(sequence.tokens) - sequence.read < options_.max_unread;
}

// Sequences that are generating come first, and prompts share the rest of the step in turns. If the
// former alone would fill the step, all take turns.
std::vector<GeneratorActor::Member> GeneratorActor::next_members() const {
  std::vector<Member> members;
  for (const SequencePtr& sequence : running_) {
    if (!is_ready(*sequence)) continue;
    if (!facts_.obstacle.empty())
      return {{sequence, sequence->computed == 0 ? sequence->prompt_length : 1}};
    const Member member{sequence, std::min(sequence->uncomputed(), options_.max_step_tokens)};
    if (sequence->runs_alone) return {member};
    members.push_back(member);
  }
  const auto is_single = [](const Member& member) { return member.count == 1; };
  if (std::ranges::count_if(members, is_single) < options_.max_step_tokens)
    std::ranges::stable_partition(members, is_single);
  for (Index room = options_.max_step_tokens; Member & member : members)
    room -= member.count = std::min(member.count, room);
  std::erase_if(members, [](const Member& member) { return member.count == 0; });
  return members;
}

void GeneratorActor::start_step() {
  if (running_.empty()) return;
  try {
    Step step{next_members()};
    if (step.members.empty()) return;
    if (is_model_compiled_) {
      run_members(step);
    } else {
      PredictorActor& predictor = PredictorActor::of(model_);
      step = {.run = ask<std::vector<Tensor>>(
                  *this, predictor, true, [&](auto& reply) { predictor.compile(std::move(reply)); },
                  [](std::exception_ptr error, const auto&) { return StepEnded{error}; })};
    }
    step_ = std::move(step);
  } catch (...) {  // The heap is full, and ending a sequence is what makes room.
    finish(running_.front(), &GeneratorStats::failed, std::current_exception());
    advance_soon();
  }
}

void GeneratorActor::run_members(Step& step) {
  std::vector<StepPart> parts;
  parts.reserve(step.members.size());
  for (const auto& [sequence, count] : step.members) {
    parts.push_back({std::span(sequence->tokens).subspan(sequence->computed, count),
                     sequence->computed, sequence->cache,
                     count == sequence->uncomputed() ? &sequence->sampling : nullptr,
                     sequence->generated()});
  }
  // A sequence that is tried again must not fail on account of padding.
  const bool is_retry = step.members[0].sequence->runs_alone;
  const Feeds feeds = decoder_->feeds(parts, is_retry ? 0 : options_.max_length);
  SessionActor& session = PredictorActor::of(model_).session();
  const auto start = [&](Reply<std::vector<Tensor>>& reply) {
    session.start(feeds, decoder_->fetches(), {.all = std::move(reply)});
  };
  step.run = ask<std::vector<Tensor>>(*this, session, true, start,
                                      [](std::exception_ptr error, std::vector<Tensor> results) {
                                        return StepEnded{std::move(error), std::move(results)};
                                      });
  for (const Member& member : step.members) member.sequence->is_in_step = true;
  running_.sort([](const auto& a, const auto& b) { return a->is_in_step < b->is_in_step; });
}

void GeneratorActor::abandon_step_if_unwanted() {
  const auto has_ended = [](const Member& member) {
    return member.sequence->state == Sequence::State::ended;
  };
  if (!step_ || !std::ranges::all_of(step_->members, has_ended)) return;
  PredictorActor& predictor = PredictorActor::of(model_);
  if (!step_->members.empty()) {
    predictor.session().withdraw(step_->run);
  } else if (running_.empty() && stop_error_) {
    predictor.withdraw(step_->run);
  }
}

void GeneratorActor::on(StepEnded& message) {
  const std::vector<Member> members = std::exchange(step_, {})->members;
  advance_soon();
  const bool preempts = running_.size() > 1 && is_lack_of_memory(message.error);
  if (members.empty()) {
    is_model_compiled_ = !message.error;
    if (preempts) return preempt();
    while (message.error && !running_.empty())
      finish(running_.front(), &GeneratorStats::failed, message.error);
    return;
  }
  update_stats([](GeneratorStats& stats) { ++stats.steps; });
  for (std::size_t chosen = 0; const auto& [sequence, count] : members) {
    sequence->is_in_step = false;
    const bool is_done = !message.error && count == sequence->uncomputed();
    const Index token = is_done ? message.results[0].values<Index>()[chosen++] : 0;
    const bool was_retry = std::exchange(sequence->runs_alone, message.error && !preempts);
    if (sequence->state == Sequence::State::ended) {
      free_cache(*sequence);
    } else if (message.error) {
      if (was_retry && !preempts) finish(sequence, &GeneratorStats::failed, message.error);
    } else {
      const Index of_prompt =
          std::clamp<Index>(sequence->prompt_length - sequence->computed, 0, count);
      update_stats([&](GeneratorStats& stats) { stats.prompt_tokens += of_prompt; });
      sequence->computed += count;
      std::ranges::move(message.results | std::views::drop(1), sequence->cache.begin());
      if (is_done) take_token(sequence, token);
    }
  }
  if (preempts) preempt();
}

// Its tokens will be computed again, which gives the same cache. One that waits for its reader goes
// first, so that the others do not come to wait for that reader too.
void GeneratorActor::preempt() {
  const auto chosen = std::ranges::min_element(running_, {}, [this](const SequencePtr& one) {
    return std::pair(is_ready(*one), one->computed);
  });
  Sequence& sequence = **chosen;
  sequence.state = Sequence::State::waiting;
  sequence.computed = 0;
  waiting_.splice(waiting_.begin(), running_, chosen);
  free_cache(sequence);
  is_memory_full_ = true;
  update_stats([](GeneratorStats& stats) { ++stats.preemptions; });
}

void GeneratorActor::take_token(const SequencePtr& sequence, Index token) {
  try {
    if (token < 0) {
      fail(Errc::invalid_argument, "the model's logits after token {} are not numbers",
           sequence->computed);
    }
    sequence->tokens.push_back(token);
  } catch (...) {
    return finish(sequence, &GeneratorStats::failed, std::current_exception());
  }
  update_stats([](GeneratorStats& stats) { ++stats.generated_tokens; });
  if (sequence->generated() == sequence->sampling.max_tokens ||
      std::ranges::binary_search(sequence->sampling.stop, token))
    return finish(sequence, &GeneratorStats::succeeded);
  answer_readers(*sequence);
}

// `sequence` is a copy, since the caller's may be the entry that is removed.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
void GeneratorActor::finish(SequencePtr sequence, Counter outcome,
                            const std::exception_ptr& error) {
  (sequence->state == Sequence::State::waiting ? waiting_ : running_).remove(sequence);
  sequence->state = Sequence::State::ended;
  sequence->error = error;
  if (!sequence->is_in_step) free_cache(*sequence);
  update_stats([&](GeneratorStats& stats) { ++(stats.*outcome); });
  answer_readers(*sequence);
}

void GeneratorActor::free_cache(Sequence& sequence) {
  if (sequence.cache.empty()) return;
  for (Tensor& part : std::exchange(sequence.cache, {})) release_pages(std::move(part));
  is_memory_full_ = false;
  const std::lock_guard lock(mutex_);
  stats_.cache_bytes -= sequence.capacity() * facts_.token_bytes;
}

void GeneratorActor::answer_readers(Sequence& sequence) {
  while (!sequence.readers.empty()) {
    const bool has_token = sequence.read < std::ssize(sequence.tokens);
    if (!has_token && sequence.state != Sequence::State::ended) return;
    Sequence::Read reader = std::move(sequence.readers.front());
    sequence.readers.pop_front();
    if (has_token) {
      reader.succeed(sequence.tokens[sequence.read++]);
    } else {
      reader.answer(sequence.error, {});
    }
  }
}

}  // namespace troupe::detail
