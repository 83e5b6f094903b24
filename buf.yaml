version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  # The inference protocol's names are given.
  ignore_only:
    ENUM_VALUE_PREFIX: [proto/inference]
    ENUM_ZERO_VALUE_SUFFIX: [proto/inference]
    PACKAGE_VERSION_SUFFIX: [proto/inference]
