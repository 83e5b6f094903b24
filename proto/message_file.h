// Reads a message of the wire contract from a file that a person wrote, in protobuf's JSON or text
// format. The daemon and the command line share it, so that both take the same files.
#pragma once

#include <google/protobuf/message.h>

#include <filesystem>
#include <istream>
#include <optional>

#include "absl/status/status.h"

namespace opmux {

enum class MessageFormat { kJson, kText };

// By its extension: .json, or .txtpb, .textproto or .pbtxt.
std::optional<MessageFormat> MessageFormatOf(const std::filesystem::path& path);

inline constexpr absl::string_view kEmptyFile = "it is empty";

// An error gives the cause, with its line and column, but does not name the file.
absl::Status ReadMessage(std::istream& input, MessageFormat format,
                         google::protobuf::Message& message);
absl::Status ReadMessage(const std::filesystem::path& path, MessageFormat format,
                         google::protobuf::Message& message);

}  // namespace opmux
