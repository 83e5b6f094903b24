# The libraries that opmux uses. ./dev installs them from Debian 12.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf MODULE REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(TBB CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(spdlog CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
pkg_check_modules(SLEEF REQUIRED IMPORTED_TARGET sleef)

# oneDNN's own CMake package demands the OpenCL headers, which its CPU side does not need.
find_library(DNNL_LIBRARY dnnl REQUIRED)

# The single-threaded build, whichever one the system's alternatives prefer.
find_library(BLIS_LIBRARY NAMES blis-serial/libblis.so blis REQUIRED)
find_path(BLIS_INCLUDE_DIR blis.h PATH_SUFFIXES blis-serial blis REQUIRED)

find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)

# Headers only: the OpenCL loader, like the CUDA libraries, is opened at run time.
find_path(OPENCL_INCLUDE_DIR CL/cl.h REQUIRED)
