#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>

#include <troupe/detail/emergency.hpp>

// For the little state that an actor must be able to change when the heap is full.
namespace troupe::detail::emergency {

template <class T>
using Deque = std::deque<T, Allocator<T>>;
template <class Key>
using Set = std::set<Key, std::less<>, Allocator<Key>>;
template <class Key, class T>
using Map = std::map<Key, T, std::less<>, Allocator<std::pair<const Key, T>>>;

}  // namespace troupe::detail::emergency
