add_executable(troupe-bench main.cpp)
target_link_libraries(troupe-bench PRIVATE troupe_classifier troupe_warnings fmt::fmt)
