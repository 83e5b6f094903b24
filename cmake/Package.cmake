# What `cmake --install` installs, and the .deb that holds it.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# The path to the single-threaded BLIS stays.
set_target_properties(opmuxd PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS opmuxd opmux)
install(FILES kernels/plugin/opmux_plugin.h TYPE INCLUDE)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES proto/opmux/v1/opmux.proto DESTINATION ${CMAKE_INSTALL_DOCDIR}/proto/opmux/v1)

# The C++ library, for find_package(opmux). It is static, and needs the gRPC that it was built with.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/opmux)
set_target_properties(opmux_client PROPERTIES EXPORT_NAME client)
set_target_properties(opmux_proto PROPERTIES EXPORT_NAME proto)
install(TARGETS opmux_client opmux_proto EXPORT opmuxTargets COMPONENT client
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT opmuxTargets NAMESPACE opmux:: DESTINATION ${package_dir} COMPONENT client)
install(DIRECTORY client/cpp/opmux ${PROJECT_BINARY_DIR}/proto/opmux TYPE INCLUDE COMPONENT client
        FILES_MATCHING PATTERN *.h)
configure_package_config_file(cmake/opmuxConfig.cmake.in opmuxConfig.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(opmuxConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/opmuxConfig.cmake ${PROJECT_BINARY_DIR}/opmuxConfigVersion.cmake
        DESTINATION ${package_dir} COMPONENT client)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The opmux project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ocl-icd-libopencl1, libgrpc++-dev, protobuf-compiler-grpc")
include(CPack)
