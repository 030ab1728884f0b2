# Programs load it only when they are launched on several ranks. It links nothing else of troupe's.
add_library(troupe_mpi MODULE mpi_transport.cpp)
target_link_libraries(troupe_mpi PRIVATE troupe_build_options MPI::MPI_CXX)
set_target_properties(troupe_mpi PROPERTIES
  OUTPUT_NAME troupe-mpi-${PROJECT_VERSION}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/troupe
  CXX_VISIBILITY_PRESET hidden
  INSTALL_RPATH_USE_LINK_PATH ON)
add_dependencies(troupe_actors troupe_mpi)
