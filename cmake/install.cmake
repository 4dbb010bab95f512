# The installation: a home for programs that want Tutti, RCCL or NCCL. Nothing in it knows where it lies.

include(CMakePackageConfigHelpers)

install(TARGETS tutti tutti_drop_in LIBRARY DESTINATION lib)
install(DIRECTORY include/ ${PROJECT_BINARY_DIR}/include/ DESTINATION include)
install(DIRECTORY docs/ DESTINATION share/doc/tutti)

file(STRINGS include/rccl/rccl.h api_version REGEX "^#define NCCL_(MAJOR|MINOR|PATCH) ")
string(REGEX MATCHALL "[0-9]+" api_version "${api_version}")
list(JOIN api_version . api_version)

# What a user of the headers needs of the GPU runtime.
if(TUTTI_BACKEND_AMD)
  set(runtime_package hip)
  set(runtime_target hip::host)
  list(GET hip_INCLUDE_DIRS 0 runtime_include)
  set(runtime_cflags "-D__HIP_PLATFORM_AMD__ -I${runtime_include}")
elseif(TUTTI_BACKEND_NVIDIA)
  set(runtime_package CUDAToolkit)
  set(runtime_target CUDA::toolkit)
  list(GET CUDAToolkit_INCLUDE_DIRS 0 runtime_include)
  set(runtime_cflags "-I${runtime_include}")
endif()

# A CMake package and a pkg-config file for lib<name>.so.<major>.
function(tutti_install_package name major target version compatibility)
  set(made ${PROJECT_BINARY_DIR}/package/${name})
  configure_file(cmake/package/config.cmake.in ${made}-config.cmake @ONLY)
  configure_file(cmake/package/library.pc.in ${made}.pc @ONLY)
  write_basic_package_version_file(${made}-config-version.cmake VERSION ${version} COMPATIBILITY ${compatibility})
  install(FILES ${made}-config.cmake ${made}-config-version.cmake DESTINATION lib/cmake/${name})
  install(FILES ${made}.pc DESTINATION lib/pkgconfig)
endfunction()

tutti_install_package(tutti ${PROJECT_VERSION_MAJOR} tutti::tutti ${PROJECT_VERSION} AnyNewerVersion)
tutti_install_package(${TUTTI_DROP_IN} ${TUTTI_DROP_IN_VERSION} ${TUTTI_DROP_IN_TARGET} ${api_version} SameMajorVersion)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_NAME tutti-${TUTTI_BACKEND})
  set(CPACK_PACKAGE_CONTACT "The Tutti project")
  set(CPACK_PACKAGE_DESCRIPTION "Installs under /opt/tutti, where it shadows no system library.")
  set(CPACK_PACKAGING_INSTALL_PREFIX /opt/tutti)
  set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/package/deb_links.cmake)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_PROVIDES tutti)
  set(CPACK_DEBIAN_PACKAGE_CONFLICTS tutti)  # one back end at a time
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "openmpi-bin, libfabric1")
  include(CPack)
endif()
