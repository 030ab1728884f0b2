#include "actors/core/scheduler/unheard.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <string_view>

namespace troupe::detail {
namespace {

constexpr std::chrono::seconds time_to_be_heard{3};
constexpr std::chrono::seconds time_between_looks{1};

/// One exception in a chain of causes.
struct Link {
  const void* identity = nullptr;  // The same for all copies of an `Error`.
  const char* text = "an unknown exception";
  std::exception_ptr cause;
};

/// The pointers in the result are valid for as long as `error` lives.
Link link_of(const std::exception_ptr& error) noexcept {
  try {
    std::rethrow_exception(error);
  } catch (const Error& ours) {
    return {&ours.message(), ours.what(), ours.cause()};
  } catch (const std::exception& other) {
    return {&other, other.what(), nullptr};
  } catch (...) {
    return {};
  }
}

}  // namespace

void write_unheard(const std::exception_ptr& error, const char* preface) noexcept {
  std::array<char, 1024> buffer{};  // The heap may be full.
  std::size_t used = 0;
  const auto flush = [&] {
    std::ignore = std::fwrite(buffer.data(), 1, std::exchange(used, 0), stderr);
  };
  const auto put = [&](char letter) {
    buffer.at(used++) = letter;
    if (used == buffer.size()) flush();
  };
  ::flockfile(stderr);
  for (const std::string_view part : {"troupe: ", preface, link_of(error).text}) {
    // Control characters are replaced and later lines are indented, so that a user's text can
    // neither control the terminal nor pass for another entry of a log.
    for (const unsigned char letter : part) {
      const bool is_control = (letter < ' ' && letter != '\n' && letter != '\t') || letter == 0x7F;
      put(is_control ? '?' : static_cast<char>(letter));
      if (letter == '\n') put('\t');
    }
  }
  put('\n');
  flush();
  ::funlockfile(stderr);
}

void UnheardFailures::add(const std::exception_ptr& error, const std::exception_ptr& origin,
                          JoinsAbove joins) {
  const std::lock_guard lock(mutex_);
  if (is_closed_) return write_unheard(error);
  entries_.try_emplace(link_of(origin).identity,
                       Entry{error, std::move(joins), clock_->after(time_to_be_heard)});
  update_timer();
}

void UnheardFailures::note_heard(std::exception_ptr error) noexcept {
  if (!has_any_) return;
  const std::lock_guard lock(mutex_);
  while (error) {
    Link link = link_of(error);
    entries_.erase(link.identity);
    error = std::move(link.cause);
  }
  update_timer();
}

void UnheardFailures::note_joined(const Joins& joins) noexcept {
  if (!has_any_) return;
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [&](const auto& entry) {
    return std::ranges::any_of(entry.second.joins,
                               [&](const auto& above) { return above.lock().get() == &joins; });
  });
  update_timer();
}

void UnheardFailures::close() noexcept {
  {
    const std::lock_guard lock(mutex_);
    is_closed_ = true;
  }
  write_due();
}

void UnheardFailures::write_due() noexcept {
  const auto has_join = [](const std::weak_ptr<const Joins>& above) {
    const auto joins = above.lock();
    return joins && *joins > 0;
  };
  emergency::Vector<Entry> due;
  {
    const std::lock_guard lock(mutex_);
    const Clock::Time now = clock_->now();
    std::erase_if(entries_, [&](const auto& keyed) {
      const Entry& entry = keyed.second;
      if (!is_closed_ && (entry.due > now || std::ranges::any_of(entry.joins, has_join)))
        return false;
      due.push_back({entry.error, {}, entry.due});
      return true;
    });
    if (timer_) clock_->cancel_timer(*std::exchange(timer_, std::nullopt));
    update_timer();
  }
  std::ranges::sort(due, {}, &Entry::due);
  for (const Entry& entry : due) write_unheard(entry.error);
}

void UnheardFailures::update_timer() noexcept {
  has_any_ = !entries_.empty();
  if (entries_.empty() && timer_) clock_->cancel_timer(*std::exchange(timer_, std::nullopt));
  if (entries_.empty() || timer_) return;
  timer_ =
      clock_->set_timer(clock_->after(time_between_looks), make_action([weak = weak_from_this()] {
                          if (const auto self = weak.lock()) self->write_due();
                        }));
}

}  // namespace troupe::detail
