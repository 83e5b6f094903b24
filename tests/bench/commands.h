// What the benchmarks that Python drives share. Each line of their input is a command, and is
// answered with one number:
//
//   load JSON     takes an ExecuteBatchRequest; an input that is named NAME.npy is read from that
//                 file, and called NAME
//   run N         runs it N times, and gives the seconds
//   save FILE     writes its result as .npy
#pragma once

#include <google/protobuf/util/json_util.h>

#include <chrono>
#include <iostream>

#include "absl/functional/function_ref.h"
#include "client/cli/npy.h"

namespace opmux::test {

inline v1::ExecuteBatchRequest LoadRequest(const std::string& json) {
  v1::ExecuteBatchRequest request;
  if (!google::protobuf::util::JsonStringToMessage(json, &request).ok()) {
    throw std::runtime_error("bad JSON");
  }
  for (v1::Tensor& input : *request.mutable_inputs()) {
    const std::string file = input.name();
    (input = cli::ReadNpy(file).value()).set_name(file.substr(0, file.rfind('.')));
  }
  return request;
}

inline double SaveTensor(const std::string& path, const v1::Tensor& tensor) {
  if (!cli::WriteNpy(path, tensor).ok()) throw std::runtime_error("cannot write " + path);
  return 0;
}

inline double Repeat(const std::string& count, absl::FunctionRef<void()> action) {
  const auto start = std::chrono::steady_clock::now();
  for (int left = std::stoi(count); left > 0; --left) action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

template <class Bench>
void AnswerCommands(Bench& bench) {
  for (std::string command, argument; std::cin >> command && std::getline(std::cin, argument);) {
    std::cout << bench.Do(command, argument.erase(0, 1)) << "\n" << std::flush;
  }
}

}  // namespace opmux::test
