# What `cmake --install` and CPack make.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/troupe)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME troupe)

foreach(layer IN ITEMS kernels engine io actors)
  install(DIRECTORY ${layer}/include/ TYPE INCLUDE)
  set_target_properties(troupe_${layer} PROPERTIES EXPORT_NAME detail_${layer})
endforeach()
set_target_properties(troupe_actors PROPERTIES EXPORT_NAME troupe)
set_target_properties(troupe_caf PROPERTIES EXPORT_NAME caf)
install(TARGETS troupe_kernels troupe_engine troupe_io troupe_actors troupe_caf EXPORT troupe-targets
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT troupe-targets NAMESPACE troupe:: DESTINATION ${config_dir})
# Apart, so that a program that does not use the test kit needs no GoogleTest.
if(TARGET troupe_testkit)
  set_target_properties(troupe_testkit PROPERTIES EXPORT_NAME testkit)
  install(TARGETS troupe_testkit EXPORT troupe-testkit-targets)
  install(EXPORT troupe-testkit-targets NAMESPACE troupe:: DESTINATION ${config_dir})
endif()
if(TARGET troupe)
  set_target_properties(troupe PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS troupe)
endif()
if(TARGET troupe_mpi)
  install(TARGETS troupe_mpi LIBRARY DESTINATION lib/troupe COMPONENT mpi)
endif()
if(TARGET troupe_cuda)
  install(TARGETS troupe_cuda LIBRARY DESTINATION lib/troupe COMPONENT cuda)
endif()
target_compile_definitions(troupe_actors INTERFACE
  $<INSTALL_INTERFACE:TROUPE_DETAIL_MODULE_DIR="$<INSTALL_PREFIX>/lib/troupe">)
install(FILES LICENSE README.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)

# The libraries that the layers were built against, by the names that hold their ABI versions. So a
# host can have another fmt or zlib of its own, and needs no development package for these.
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
get_target_property(fmt_library fmt::fmt LOCATION)
list(GET PNG_LIBRARIES 0 png_library)
foreach(library IN ITEMS ${CAF_CORE_LIBRARY} ${CSV_LIBRARY} ${fmt_library} ${ISAL_LIBRARY}
                         ${MINIZIP_LIBRARY} ${png_library} ${UTF8PROC_LIBRARY} ${ZLIB_LIBRARIES})
  file(REAL_PATH ${library} file)
  cmake_path(GET file FILENAME name)
  cmake_path(GET file PARENT_PATH folder)
  string(REGEX REPLACE "(\\.so\\.[0-9]+)\\..*" "\\1" short_name ${name})
  if(EXISTS ${folder}/${short_name})
    set(name ${short_name})
  endif()
  list(APPEND TROUPE_LIBRARY_FILES ${name})
  list(APPEND TROUPE_LIBRARY_FOLDERS ${folder})
endforeach()
list(REMOVE_DUPLICATES TROUPE_LIBRARY_FOLDERS)
target_link_libraries(troupe_engine INTERFACE $<INSTALL_INTERFACE:troupe::detail_libraries>)

configure_package_config_file(.cmake/troupe-config.cmake.in troupe-config.cmake
  INSTALL_DESTINATION ${config_dir})
# A program that builds against one release builds against every later one.
write_basic_package_version_file(troupe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/troupe-config.cmake
  ${PROJECT_BINARY_DIR}/troupe-config-version.cmake DESTINATION ${config_dir})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The troupe authors")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # Each module is a package apart, so that the rest installs without MPI and CUDA.
  set(CPACK_DEB_COMPONENT_INSTALL ON)
  set(CPACK_DEBIAN_TROUPE_PACKAGE_NAME troupe)
  set(CPACK_DEBIAN_TROUPE_PACKAGE_DEPENDS libboost${Boost_VERSION_MAJOR}.${Boost_VERSION_MINOR}-dev)
  set(CPACK_DEBIAN_TROUPE_PACKAGE_RECOMMENDS "clang-19, dataset-fashion-mnist, ffmpeg")
  set(CPACK_DEBIAN_TROUPE_PACKAGE_SUGGESTS "libcaf-dev, libgmock-dev, troupe-cuda, troupe-mpi")
  set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "troupe (= ${PROJECT_VERSION})")
  set(CPACK_DEBIAN_MPI_PACKAGE_RECOMMENDS openmpi-bin)
  set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "troupe (= ${PROJECT_VERSION})")
  set(CPACK_DEBIAN_CUDA_PACKAGE_SHLIBDEPS OFF)  # NVIDIA's libraries come in many ways.
  include(CPack)
endif()
