# What `cmake --install` installs, and the .deb that holds it.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS opmuxd opmux)
install(FILES kernels/plugin/opmux_plugin.h TYPE INCLUDE)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES proto/opmux/v1/opmux.proto DESTINATION ${CMAKE_INSTALL_DOCDIR}/proto/opmux/v1)
install(FILES deploy/prometheus/alerts.yaml deploy/grafana/dashboards/opmux.json
        DESTINATION ${CMAKE_INSTALL_DATADIR}/opmux)

# Only in the .deb: these name its paths and its user, and `cmake --install` must stay in its prefix.
install(FILES deploy/systemd/opmux.service DESTINATION lib/systemd/system
        COMPONENT service EXCLUDE_FROM_ALL)
install(FILES deploy/systemd/opmuxd.flags DESTINATION /etc/opmux COMPONENT service EXCLUDE_FROM_ALL)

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
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} opmux ALL /
                                 ${PROJECT_BINARY_DIR} opmux service /)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ocl-icd-libopencl1, libgrpc++-dev, protobuf-compiler-grpc")
set(CPACK_DEBIAN_PACKAGE_DEPENDS "init-system-helpers, passwd")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA conffiles postinst postrm prerm)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/deploy/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
