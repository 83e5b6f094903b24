#include "server/wire/definition_file.h"

#include "proto/message_file.h"
#include "server/wire/decode.h"

namespace opmux::wire {

absl::StatusOr<std::optional<DefinitionFile>> ReadDefinition(const std::filesystem::path& path) {
  const std::optional<MessageFormat> format = MessageFormatOf(path);
  if (!format) return std::nullopt;
  const auto message = std::make_shared<v1::OpDefinition>();
  OPMUX_RETURN_IF_ERROR(ReadMessage(path, *format, *message));
  OPMUX_ASSIGN_OR_RETURN(Definition definition, Decode(*message, Regions()));
  return DefinitionFile{std::move(definition), message};
}

}  // namespace opmux::wire
