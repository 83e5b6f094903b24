// What is fuzzed, by libFuzzer for long and by a seeded test briefly. A finding ends the process.
#pragma once

#include <random>
#include <string>

namespace opmux::test {

using Draw = std::mt19937;

// Runs an ExecuteStreamRequest through the wire reader, the planner and the kernels. Gives how many
// results succeeded.
int TryRequest(const std::string& bytes);

// Changes one thing in it, with an eye to what ops take, so that most requests get to run.
std::string MutateRequest(const std::string& bytes, Draw& draw);

// Imports the bytes as an ONNX file, and calls the model. Gives whether it answered.
bool TryOnnx(const std::string& bytes);

// Adds a node of some operator, with inputs and attributes that often fit it.
std::string MutateOnnx(const std::string& bytes, Draw& draw);

// Sends the bytes on a new connection to the local socket. Gives how many replies were no errors.
int TryLocal(const std::string& bytes);

// Adds a frame, which is most often sound.
std::string MutateLocal(const std::string& bytes, Draw& draw);

// Sends the bytes on a new HTTP connection, or after a first byte of 1 as a ModelInferRequest.
// Gives 1 if the answer is no error.
int TryInference(const std::string& bytes);

std::string SoundInference(Draw& draw);

// Whether the bytes were read.
bool TryNpy(const std::string& bytes);

std::string SoundNpy(Draw& draw);

}  // namespace opmux::test
