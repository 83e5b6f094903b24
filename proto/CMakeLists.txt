# The wire contract, and gRPC's health service.
set(generated)
function(generate file)
  string(REGEX REPLACE "\\.proto$" "" stem ${CMAKE_CURRENT_BINARY_DIR}/${file})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> ${CMAKE_CURRENT_SOURCE_DIR}/${file}
    DEPENDS ${file})
  set(generated ${generated} ${stem}.pb.cc ${stem}.grpc.pb.cc PARENT_SCOPE)
endfunction()
generate(opmux/v1/opmux.proto)
generate(grpc/health/v1/health.proto)

add_library(opmux_proto STATIC ${generated})
set_target_properties(opmux_proto PROPERTIES UNITY_BUILD OFF POSITION_INDEPENDENT_CODE ON)
target_include_directories(opmux_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(opmux_proto PUBLIC protobuf::libprotobuf gRPC::grpc++)

# message_library(name FILES): messages without gRPC's stubs, which only the daemon needs.
function(message_library name)
  list(TRANSFORM ARGN REPLACE "\\.proto$" ".pb.cc" OUTPUT_VARIABLE sources)
  list(TRANSFORM ARGN REPLACE "\\.proto$" ".pb.h" OUTPUT_VARIABLE headers)
  add_custom_command(
    OUTPUT ${sources} ${headers}
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. ${ARGN}
    DEPENDS ${ARGN})
  add_library(${name} STATIC ${sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
  target_include_directories(${name} SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf)
endfunction()
message_library(opmux_onnx_proto opmux/onnx/v1/onnx.proto)
message_library(opmux_reflection_proto grpc/reflection/v1alpha/reflection.proto)
message_library(opmux_inference_proto inference/grpc_service.proto inference/model_config.proto)

opmux_library(opmux_text_file SOURCES text_file.cc PUBLIC absl::statusor absl::strings)

opmux_library(opmux_message_file
  SOURCES message_file.cc
  PUBLIC opmux_text_file protobuf::libprotobuf)
