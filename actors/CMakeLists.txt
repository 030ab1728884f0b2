find_package(Threads REQUIRED)
# Debian's CAF comes with no CMake package.
find_library(CAF_CORE_LIBRARY caf_core REQUIRED)
find_path(CAF_INCLUDE_DIR caf/actor_system.hpp REQUIRED)

troupe_add_layer(actors
  imperative/array.cpp imperative/array_engine.cpp imperative/array_op.cpp
  imperative/memory_scope.cpp imperative/scope_graph.cpp
  queues/input_stage.cpp queues/pipeline.cpp queues/queue.cpp queues/record_store.cpp
  queues/records.cpp queues/step.cpp
  rl/actor_critic.cpp rl/agent.cpp rl/builtin.cpp rl/child_process.cpp rl/collector.cpp
  rl/course.cpp rl/gymnasium.cpp rl/in_turn.cpp rl/learner.cpp rl/method.cpp rl/model.cpp
  rl/players.cpp rl/ppo.cpp rl/replay_buffer.cpp rl/spaces.cpp rl/weight_publisher.cpp
  runtime/actor.cpp runtime/alarms.cpp runtime/budget.cpp runtime/caf_adapter.cpp
  runtime/caf_coordinator.cpp runtime/caf_guests.cpp runtime/pool.cpp runtime/reply.cpp
  runtime/runtime.cpp runtime/threads.cpp runtime/tracer.cpp
  session/frame.cpp session/plan_cache.cpp session/run.cpp session/session.cpp
  session/session_actor.cpp
  summary/sink.cpp summary/summary_writer.cpp
  supervision/blocking_pool.cpp supervision/blocking_service.cpp
  supervision/inbox.cpp supervision/roster.cpp supervision/service.cpp supervision/snapshot.cpp
  supervision/supervisor.cpp supervision/supervisor_actor.cpp supervision/worker.cpp
  training/checkpoint_directory.cpp training/crew.cpp training/loop.cpp
  training/supervised_job.cpp training/training.cpp
  variables/store_actor.cpp variables/variable_store.cpp)
# Each folder is one translation unit, so that Asio's templates are instantiated once for it.
set_target_properties(troupe_actors PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
# g++ takes the files of a unit for headers.
target_compile_options(troupe_actors PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
get_target_property(sources troupe_actors SOURCES)
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder})
endforeach()
file(READ rl/gym_adapter.py gym_adapter)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS rl/gym_adapter.py)
configure_file(rl/gym_adapter.hpp.in generated/actors/rl/gym_adapter.hpp @ONLY)
target_include_directories(troupe_actors PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_include_directories(troupe_actors SYSTEM PRIVATE ${CAF_INCLUDE_DIR})
target_link_libraries(troupe_actors
  PUBLIC troupe_io Boost::headers Threads::Threads
  PRIVATE fmt::fmt ${CAF_CORE_LIBRARY})
set_source_files_properties(runtime/runtime.cpp PROPERTIES
  COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")
target_precompile_headers(troupe_actors PRIVATE
  <utility> <boost/asio/awaitable.hpp> <boost/asio/io_context.hpp> <boost/asio/use_awaitable.hpp>
  <boost/intrusive/list.hpp> <deque> <filesystem> <map> <ranges> <fmt/core.h>)
add_library(troupe::troupe ALIAS troupe_actors)

# For programs that include troupe/caf.hpp.
add_library(troupe_caf INTERFACE)
target_include_directories(troupe_caf SYSTEM INTERFACE ${CAF_INCLUDE_DIR})
target_link_libraries(troupe_caf INTERFACE troupe_actors ${CAF_CORE_LIBRARY})
add_library(troupe::caf ALIAS troupe_caf)

add_subdirectory(cli)
if(TARGET GTest::gmock)
  add_subdirectory(testkit)
endif()
