version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  # The names of the health service and of the inference protocol are given.
  ignore: [proto/grpc]
  ignore_only:
    ENUM_VALUE_PREFIX: [proto/inference]
    ENUM_ZERO_VALUE_SUFFIX: [proto/inference]
    PACKAGE_VERSION_SUFFIX: [proto/inference]
