add_executable(troupe-bench classifier.cpp main.cpp ppo.cpp schedules.cpp)
set_target_properties(troupe-bench PROPERTIES UNITY_BUILD ON)
target_link_libraries(troupe-bench PRIVATE
  troupe_classifier troupe::testkit troupe_warnings fmt::fmt)
