find_package(Threads REQUIRED)
# Debian's CAF comes with no CMake package.
find_library(CAF_CORE_LIBRARY caf_core REQUIRED)
find_path(CAF_INCLUDE_DIR caf/actor_system.hpp REQUIRED)

troupe_add_layer(actors
  queues/batches.cpp queues/queue.cpp
  runtime/actor.cpp runtime/alarms.cpp runtime/budget.cpp runtime/caf_adapter.cpp
  runtime/pool.cpp runtime/reply.cpp runtime/root.cpp runtime/runtime.cpp runtime/threads.cpp
  session/frame.cpp session/plan_cache.cpp session/run.cpp session/session.cpp
  session/session_actor.cpp
  summary/sink.cpp summary/summary_writer.cpp
  supervision/supervisor.cpp supervision/worker.cpp
  training/checkpoint_directory.cpp
  variables/store_actor.cpp variables/variable_store.cpp)
target_include_directories(troupe_actors SYSTEM PRIVATE ${CAF_INCLUDE_DIR})
target_link_libraries(troupe_actors
  PUBLIC troupe_io Boost::headers Threads::Threads
  PRIVATE fmt::fmt ${CAF_CORE_LIBRARY})
set_source_files_properties(runtime/runtime.cpp PROPERTIES
  COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")
target_precompile_headers(troupe_actors PRIVATE
  <utility> <boost/asio/awaitable.hpp> <boost/asio/io_context.hpp> <boost/asio/use_awaitable.hpp>
  <deque> <filesystem> <map> <ranges> <fmt/core.h>)
add_library(troupe::troupe ALIAS troupe_actors)

add_subdirectory(cli)
