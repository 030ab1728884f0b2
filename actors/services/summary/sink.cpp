#include "actors/services/summary/sink.hpp"

namespace troupe::detail {
namespace {

constexpr std::size_t batch_bytes = std::size_t{256} << 10U;
constexpr std::size_t most_buffered_bytes = std::size_t{4} << 20U;
constexpr std::chrono::seconds longest_delay{1};

}  // namespace

void Sink::drain(Reply<void> reply) {
  // Every join drains every writer that it can see. Most have nothing to write, so skip the
  // message.
  if (unanswered() == 0 && unwritten_bytes_ == 0) {
    reply.succeed();
  } else {
    send(*this, Flush{false, std::move(reply)});
  }
}

void Sink::sync(Reply<void>& reply) {
  const RequestId id = reply.id();
  auto flushed = [self = shared(*this), reply = std::move(reply)](const std::exception_ptr& loss,
                                                                  auto) mutable {
    // The caller cancelled the sync.
    if (loss && Error::blame({}, loss).code() == Errc::cancelled) return;
    Reply<void> synced = converting<void>(reply, [loss](std::monostate done) {
      if (loss) std::rethrow_exception(loss);
      return done;
    });
    self->store_->sync(synced);
  };
  send(*this, Flush{true, make_reply<void>(std::move(flushed), id)});
}

void Sink::add_details(ActorSnapshot& snapshot) const {
  snapshot.bytes = static_cast<std::int64_t>(unwritten_bytes_);
  if (writing_bytes_ > 0) snapshot.waiting_for.emplace_back("the disk");
}

void Sink::on(Log& message) {
  if (stopped_) return;
  pending_.emplace_back(std::move(message));
  advance();
}

bool Sink::try_log(const std::string& run, const Event& event, std::int64_t step,
                   std::optional<EventTime> time) {
  constexpr std::size_t usual_bytes = 128;
  std::string record;
  record.reserve(usual_bytes);
  try {
    append_record(record, event, step, time ? *time : clock().wall_time());
  } catch (const Error&) {
    // The caller then sends a `Log`, which fails with an error that names this writer.
    return false;
  }
  bool is_taken = false;
  try_now([&] {
    if (stopped_ || !pending_.empty() || buffered_bytes_ >= most_buffered_bytes) return;
    append(run, record);
    is_taken = true;
    advance();
  });
  return is_taken;
}

void Sink::append(const std::string& run, const std::string& record) {
  LogStore::Buffer& buffer = buffers_[run];
  const std::size_t before = buffer.records.size();
  try {
    buffer.records += record;
    buffer.ends.push_back(std::ssize(buffer.records));
  } catch (const std::bad_alloc&) {
    buffer.records.resize(before);
    if (before == 0) buffers_.erase(run);
    throw;
  }
  buffered_bytes_ += record.size();
  unwritten_bytes_.store(buffered_bytes_ + writing_bytes_, std::memory_order_release);
}

void Sink::on(Flush& message) {
  pending_.emplace_back(std::move(message));
  advance();
}

void Sink::on(Tick& /*message*/) {
  write_due_ = true;
  advance();
}

void Sink::on(Written& message) {
  if (message.error) report_failed_write(loss(message.lost_events, message.error), !error_);
  unwritten_bytes_ -= writing_bytes_.exchange(0);
  if (!error_) error_ = message.error;
  lost_events_ += message.lost_events;
  for (Flush& flush : std::exchange(after_this_write_, {})) answer(flush);
  advance();
}

void Sink::on(Withdraw& message) {
  const auto is_withdrawn = [&](const auto& request) { return request.reply.id() == message.id; };
  std::erase_if(pending_, [&](const auto& request) { return std::visit(is_withdrawn, request); });
  withdraw_from(after_this_write_, message.id);
  withdraw_from(after_next_write_, message.id);
  advance();
}

void Sink::on(Stop& message) {
  stopped_ = true;
  Flush last{false, std::move(message.reply)};
  on(last);
}

void Sink::buffer(Log& message) {
  try {
    std::vector<std::string> records(message.events.size());
    for (std::size_t i = 0; i < records.size(); ++i) {
      append_record(records[i], message.events[i], message.step,
                    message.time.value_or(clock().wall_time()));
    }
    for (const std::string& record : records) append(message.run, record);
    message.reply.succeed();
  } catch (...) {
    message.reply.fail(emergency::error_from([&] {
      return Error::blame(fmt::format("writer \"{}\"", (directory_ / message.run).string()),
                          std::current_exception());
    }));
  }
}

void Sink::await_write(Flush& flush) {
  if (!buffers_.empty()) {
    after_next_write_.push_back(std::move(flush));
  } else if (writing_bytes_ > 0) {
    after_this_write_.push_back(std::move(flush));
  } else {
    answer(flush);
  }
}

void Sink::admit() {
  for (; !pending_.empty(); pending_.pop_front()) {
    if (Flush* flush = std::get_if<Flush>(&pending_.front())) {
      await_write(*flush);
    } else if (stopped_ || buffered_bytes_ < most_buffered_bytes) {
      buffer(std::get<Log>(pending_.front()));
    } else {
      break;
    }
  }
}

void Sink::advance() {
  admit();
  if (writing_bytes_ == 0 && !buffers_.empty() &&
      (write_due_ || !after_next_write_.empty() || buffered_bytes_ >= batch_bytes)) {
    start_writing();
    admit();
  }
  if (stopped_ && writing_bytes_ == 0) store_->close();
  // An idle writer has no timer, and so causes no wake-up.
  if (!buffers_.empty() && !timer_) timer_ = send_at(*this, clock().after(longest_delay), Tick{});
}

void Sink::start_writing() {
  if (timer_) clock().cancel_timer(*std::exchange(timer_, std::nullopt));
  writing_bytes_ = buffered_bytes_;
  write_due_ = false;
  buffered_bytes_ = 0;
  after_this_write_ = std::exchange(after_next_write_, {});
  Written lost = Written::failure(buffers_, nullptr);
  try {
    store_->write(std::move(buffers_), [self = shared(*this)](Written written) {
      hand_over(*self, std::move(written));
    });
  } catch (...) {
    lost.error = std::current_exception();
    send(*this, std::move(lost));
  }
  buffers_.clear();
}

void Sink::answer(Flush& flush) {
  if (!flush.report_losses || !error_) {
    flush.reply.succeed();
    return;
  }
  flush.reply.fail(loss(std::exchange(lost_events_, 0), std::exchange(error_, nullptr)));
}

std::exception_ptr Sink::loss(std::int64_t events, const std::exception_ptr& cause) const noexcept {
  return emergency::error_from([&] {
    return Error::blame(fmt::format("writer \"{}\" lost {} events", path(), events), cause);
  });
}

}  // namespace troupe::detail
