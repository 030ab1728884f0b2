add_executable(troupe-bench
  agents.cpp growth.cpp main.cpp messages.cpp overhead.cpp peak.cpp ranks.cpp schedules.cpp
  sequences.cpp serving.cpp training.cpp)
set_target_properties(troupe-bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(troupe-bench PRIVATE -ffp-contract=fast)  # For the peak.
target_link_libraries(troupe-bench PRIVATE
  troupe_classifier troupe::testkit troupe_warnings fmt::fmt)
