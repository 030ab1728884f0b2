# The package is put together in python/ of the build folder, from where it can be imported.
set(package ${PROJECT_BINARY_DIR}/python/troupe)
# Only pip and .ci/wheel install it, by asking for these components.
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
set(in_local_wheel COMPONENT python-modules EXCLUDE_FROM_ALL)

nanobind_add_module(troupe_python NB_DOMAIN troupe NOMINSIZE PROTECT_STACK NB_SUPPRESS_WARNINGS
  native/arrays.cpp
  native/batcher.cpp
  native/call.cpp
  native/errors.cpp
  native/generator.cpp
  native/memory.cpp
  native/module.cpp
  native/predictor.cpp
  native/rl_agent.cpp
  native/rl_job.cpp
  native/runtime.cpp
  native/summary.cpp)
target_link_libraries(troupe_python PRIVATE troupe::troupe troupe_warnings fmt::fmt)
target_include_directories(troupe_python SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_options(troupe_python PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--as-needed)
set_target_properties(troupe_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  INSTALL_RPATH_USE_LINK_PATH ON)

# Links the Python files under `source` into the package's folder `destination`.
function(troupe_add_python_files source destination)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${source} ${source}/*.py ${source}/py.typed)
  foreach(file IN LISTS files)
    cmake_path(GET file PARENT_PATH folder)
    file(MAKE_DIRECTORY ${package}/${destination}/${folder})
    file(CREATE_LINK ${source}/${file} ${package}/${destination}/${file} SYMBOLIC)
    install(FILES ${source}/${file} DESTINATION troupe/${destination}/${folder} ${in_wheel})
  endforeach()
endfunction()
troupe_add_python_files(${CMAKE_CURRENT_SOURCE_DIR}/troupe .)
troupe_add_python_files(${PROJECT_SOURCE_DIR}/actors/jobs/rl/troupe_gym rl/_gym)

nanobind_add_stub(troupe_python_stub MODULE _native OUTPUT ${package}/_native.pyi
  PYTHON_PATH ${package} DEPENDS troupe_python)

install(TARGETS troupe_python LIBRARY DESTINATION troupe ${in_wheel})
install(FILES ${package}/_native.pyi DESTINATION troupe ${in_wheel})

# The command is bin/troupe in the package. Both it and the extension find modules in lib/troupe.
foreach(folder IN ITEMS bin lib)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/${folder} ${package}/${folder} SYMBOLIC)
endforeach()
if(TARGET troupe)
  set_target_properties(troupe PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS troupe RUNTIME DESTINATION troupe/bin ${in_wheel})
endif()
foreach(module IN ITEMS troupe_cuda troupe_mpi)
  if(TARGET ${module})
    install(TARGETS ${module} LIBRARY DESTINATION troupe/lib/troupe ${in_local_wheel})
  endif()
endforeach()
