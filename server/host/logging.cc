#include "server/host/logging.h"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <array>

#include "kernels/core/status.h"

namespace opmux::host {
namespace {

constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                spdlog::level::err};

class JsonMessage final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& entry, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    for (const char c : entry.payload) {
      if (c == '"' || c == '\\' || static_cast<unsigned char>(c) < 0x20) {
        fmt::format_to(std::back_inserter(out), "\\u{:04x}", static_cast<int>(c));
      } else {
        out.push_back(c);
      }
    }
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JsonMessage>();
  }
};

}  // namespace

absl::Status SetUpLogging(absl::string_view level, absl::string_view format) {
  if (format != "text" && format != "json") {
    return Invalid("--log_format: ", Quote(format), " is neither text nor json");
  }
  const spdlog::level::level_enum threshold = spdlog::level::from_str(std::string(level));
  if (threshold == spdlog::level::off && level != "off") {
    return Invalid("--log_level: ", Quote(level), " is none of debug, info, warn, error and off");
  }
  auto formatter = std::make_unique<spdlog::pattern_formatter>(spdlog::pattern_time_type::utc);
  formatter->add_flag<JsonMessage>('*').set_pattern(
      format == "json" ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":"%*"})"
                       : "%Y-%m-%dT%H:%M:%S.%eZ %l %v");
  spdlog::set_default_logger(spdlog::stderr_logger_mt("opmux"));
  spdlog::set_formatter(std::move(formatter));
  spdlog::set_level(threshold);
  return absl::OkStatus();
}

void Log(Severity severity, absl::string_view message) {
  spdlog::default_logger_raw()->log(kLevels[static_cast<size_t>(severity)],
                                    spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace opmux::host
