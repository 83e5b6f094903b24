# What `cmake --install` installs, and the .deb that holds it.

include(GNUInstallDirs)

# The path to the single-threaded BLIS stays.
set_target_properties(opmuxd PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS opmuxd opmux)
install(FILES kernels/plugin/opmux_plugin.h TYPE INCLUDE)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES proto/opmux/v1/opmux.proto DESTINATION ${CMAKE_INSTALL_DOCDIR}/proto/opmux/v1)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The opmux project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS ocl-icd-libopencl1)
include(CPack)
