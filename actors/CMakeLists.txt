find_package(Threads REQUIRED)
# Debian's CAF comes with no CMake package.
find_library(CAF_CORE_LIBRARY caf_core REQUIRED)
find_path(CAF_INCLUDE_DIR caf/actor_system.hpp REQUIRED)

troupe_add_layer(actors
  core/actor/actor.cpp core/actor/caf_adapter.cpp core/actor/caf_coordinator.cpp core/actor/tracer.cpp
  core/scheduler/emergency.cpp core/scheduler/errors.cpp core/scheduler/guest_scheduler.cpp
  core/scheduler/pool.cpp core/scheduler/reply.cpp core/scheduler/request.cpp
  core/scheduler/threads.cpp core/scheduler/unheard.cpp
  core/supervision/blocking_pool.cpp core/supervision/blocking_service.cpp
  core/supervision/child_registry.cpp core/supervision/inbox.cpp core/supervision/service.cpp
  core/supervision/sleep_service.cpp core/supervision/snapshot.cpp core/supervision/supervisor.cpp
  core/supervision/supervisor_actor.cpp core/supervision/supervisor_reports.cpp
  core/supervision/worker.cpp
  jobs/rl/action_parts.cpp jobs/rl/builtin.cpp jobs/rl/child_process.cpp
  jobs/rl/drawings.cpp jobs/rl/gym_description.cpp jobs/rl/gym_process.cpp jobs/rl/gymnasium.cpp
  jobs/rl/memory_file.cpp jobs/rl/video.cpp
  jobs/rl/agent.cpp jobs/rl/agent_config.cpp jobs/rl/agent_format.cpp jobs/rl/base_algorithm.cpp
  jobs/rl/best_checkpoint.cpp jobs/rl/box_units.cpp jobs/rl/carried_state.cpp jobs/rl/collector.cpp
  jobs/rl/discounted_returns.cpp jobs/rl/evaluation.cpp jobs/rl/learner.cpp jobs/rl/model.cpp
  jobs/rl/networks.cpp jobs/rl/observation_parts.cpp jobs/rl/off_policy.cpp jobs/rl/replay_buffer.cpp
  jobs/rl/rollout.cpp jobs/rl/rollout_batch.cpp jobs/rl/rollout_workers.cpp jobs/rl/row_ring.cpp
  jobs/rl/onnx_inputs.cpp jobs/rl/onnx_model.cpp jobs/rl/onnx_outputs.cpp jobs/rl/open_rows.cpp
  jobs/rl/settings.cpp jobs/rl/settings_tables.cpp
  jobs/rl/spaces.cpp jobs/rl/status_payload.cpp jobs/rl/sync_vector_environment.cpp
  jobs/rl/transition_buffer.cpp jobs/rl/unroll.cpp jobs/rl/weight_publisher.cpp
  jobs/rl/algorithms/a3c.cpp jobs/rl/algorithms/actor_critic.cpp jobs/rl/algorithms/algorithms.cpp
  jobs/rl/algorithms/box_critics.cpp jobs/rl/algorithms/dqn.cpp jobs/rl/algorithms/impala.cpp
  jobs/rl/algorithms/on_policy.cpp jobs/rl/algorithms/ppo.cpp jobs/rl/algorithms/sac.cpp
  jobs/rl/algorithms/td3.cpp
  jobs/serving/batcher.cpp jobs/serving/batcher_actor.cpp jobs/serving/joining.cpp
  jobs/serving/generator.cpp jobs/serving/generator_actor.cpp
  jobs/serving/latency.cpp jobs/serving/model_loader.cpp jobs/serving/model_version.cpp
  jobs/serving/predictor.cpp jobs/serving/predictor_actor.cpp jobs/serving/request_inputs.cpp
  jobs/serving/swap_checks.cpp jobs/serving/wait_estimator.cpp
  jobs/training/batches.cpp jobs/training/checkpointer.cpp jobs/training/gradient_workers.cpp
  jobs/training/job_lock.cpp jobs/training/loop.cpp jobs/training/step_agreement.cpp
  jobs/training/supervised_job.cpp jobs/training/training.cpp jobs/training/training_checkpoints.cpp
  jobs/training/training_config.cpp jobs/training/training_logger.cpp jobs/training/validator.cpp
  net/buffer_pool.cpp net/calls.cpp net/channel.cpp net/cluster_actor.cpp net/collectives.cpp
  net/combine.cpp net/membership.cpp net/message.cpp net/messenger.cpp net/peers.cpp net/proxy.cpp
  net/tensor_receiver.cpp
  runtime/agreement.cpp runtime/buckets.cpp runtime/budget.cpp runtime/caf.cpp
  runtime/cluster.cpp runtime/gradient_reducer.cpp runtime/join.cpp runtime/launch.cpp
  runtime/modules.cpp runtime/replica.cpp runtime/runtime.cpp runtime/runtime_state.cpp
  runtime/share.cpp runtime/trace.cpp
  services/arrays/array.cpp services/arrays/array_engine.cpp
  services/arrays/op_frame.cpp services/arrays/memory_scope.cpp services/arrays/scope_graph.cpp
  services/checkpoints/checkpoint_directory.cpp services/checkpoints/log_directory.cpp
  services/checkpoints/remote_checkpoints.cpp
  services/device/device_actor.cpp services/device/gpus.cpp
  services/executor/frame.cpp services/executor/work_queue.cpp
  services/queues/input_stage.cpp services/queues/numbered_rows.cpp services/queues/pipeline.cpp
  services/queues/queue.cpp services/queues/record_store.cpp services/queues/records.cpp
  services/queues/remote_queue.cpp services/queues/step.cpp
  services/session/plan_cache.cpp services/session/run.cpp
  services/session/session.cpp services/session/session_actor.cpp services/session/inline_runner.cpp
  services/summary/log_directory_lock.cpp services/summary/log_locks.cpp services/summary/log_store.cpp
  services/summary/sink.cpp services/summary/summary_writer.cpp
  services/variables/store_actor.cpp services/variables/variable_store.cpp)
troupe_compile_by_folder(troupe_actors)
file(READ jobs/rl/gym_adapter.py gym_adapter)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS jobs/rl/gym_adapter.py)
foreach(module spaces actions observations infos exchange single vector make serve)  # Imports first.
  file(READ jobs/rl/troupe_gym/${module}.py text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS jobs/rl/troupe_gym/${module}.py)
  string(APPEND gym_modules "PythonModule{\"${module}\", R\"python(${text})python\"},\n")
endforeach()
configure_file(jobs/rl/gym_adapter.hpp.in generated/actors/jobs/rl/gym_adapter.hpp @ONLY)
target_include_directories(troupe_actors PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_include_directories(troupe_actors SYSTEM PRIVATE ${CAF_INCLUDE_DIR} ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(troupe_actors PUBLIC troupe_io Boost::headers Threads::Threads PRIVATE ${CMAKE_DL_LIBS})
troupe_use_privately(troupe_actors fmt::fmt ${CAF_CORE_LIBRARY})
target_precompile_headers(troupe_actors PRIVATE
  <utility> <boost/asio/awaitable.hpp> <boost/asio/io_context.hpp> <boost/asio/use_awaitable.hpp>
  <boost/intrusive/list.hpp> <deque> <filesystem> <map> <ranges> <fmt/core.h>)
if(TROUPE_INSTALL)
  target_compile_definitions(troupe_actors INTERFACE
    $<INSTALL_INTERFACE:TROUPE_DETAIL_BOOST_MINOR=${Boost_VERSION_MINOR}>)
endif()
add_library(troupe::troupe ALIAS troupe_actors)

# For programs that include troupe/caf.hpp.
add_library(troupe_caf INTERFACE)
target_include_directories(troupe_caf SYSTEM INTERFACE $<BUILD_INTERFACE:${CAF_INCLUDE_DIR}>)
target_link_libraries(troupe_caf INTERFACE troupe_actors $<BUILD_INTERFACE:${CAF_CORE_LIBRARY}>)
add_library(troupe::caf ALIAS troupe_caf)

if(TROUPE_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3 COMPONENTS CXX GLOBAL)
endif()
if(TROUPE_MPI AND MPI_CXX_FOUND)
  add_subdirectory(net/mpi)
endif()
if(TARGET troupe_cuda)
  add_dependencies(troupe_actors troupe_cuda)
endif()
if(NOT PROJECT_IS_TOP_LEVEL)
  target_compile_definitions(troupe_actors INTERFACE
    $<BUILD_INTERFACE:TROUPE_DETAIL_MODULE_DIR="${PROJECT_BINARY_DIR}/lib/troupe">)
endif()
if(TROUPE_BUILD_COMMAND OR TROUPE_BUILD_TESTS OR TROUPE_FUZZ)
  add_subdirectory(frontends/server)
endif()
if(TROUPE_BUILD_COMMAND OR TROUPE_BUILD_TESTS)
  add_subdirectory(frontends/cli)
endif()
if(TROUPE_PYTHON)
  set(need QUIET)
  if(SKBUILD)
    set(need REQUIRED)
  endif()
  find_package(Python 3.11 ${need} COMPONENTS Interpreter Development.Module)
  if(Python_FOUND)
    find_package(nanobind 3.1 ${need} CONFIG HINTS ${Python_SITELIB}/nanobind/cmake)
  endif()
  if(nanobind_FOUND)
    add_subdirectory(frontends/python)
  endif()
endif()
if(TARGET GTest::gmock)
  add_subdirectory(testkit)
endif()
