// Reads a message of the wire contract from a file that a person wrote, in protobuf's JSON or text
// format. The daemon and the command line share it, so that both take the same files.
#pragma once

#include <google/protobuf/message.h>

#include <filesystem>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace opmux {

enum class MessageFormat { kJson, kText };

// By its extension: .json, or .txtpb, .textproto or .pbtxt.
std::optional<MessageFormat> MessageFormatOf(const std::filesystem::path& path);

// `bytes` is UTF-8, with or without a BOM. An error gives the cause, with its line and column.
absl::Status ParseMessage(absl::string_view bytes, MessageFormat format,
                          google::protobuf::Message& message);

// Likewise. An error does not name the file.
absl::Status ReadMessage(const std::filesystem::path& path, MessageFormat format,
                         google::protobuf::Message& message);

}  // namespace opmux
