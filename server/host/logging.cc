#include "server/host/logging.h"

#include <spdlog/async.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "kernels/core/status.h"

namespace opmux::host {
namespace {

constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                spdlog::level::err};

bool json = false;
std::shared_ptr<spdlog::details::thread_pool> event_thread;
std::shared_ptr<spdlog::logger> events;

// Each byte beyond ASCII stands for its Latin-1 character, since it need not be UTF-8.
std::string JsonString(absl::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    if (absl::ascii_isprint(c)) {
      quoted += c;
    } else {
      absl::StrAppendFormat(&quoted, "\\u%04x", static_cast<unsigned char>(c));
    }
  }
  return quoted + '"';
}

std::string Render(absl::string_view message, std::initializer_list<LogField> fields) {
  std::string line = json ? "\"message\":" + JsonString(message) : std::string(message);
  for (const auto& [name, value] : fields) {
    const auto* text = std::get_if<absl::string_view>(&value);
    if (text != nullptr ? text->empty() : std::get<double>(value) == 0) continue;
    absl::StrAppend(&line, json ? ",\"" : " ", name, json ? "\":" : "=",
                    text != nullptr ? JsonString(*text) : absl::StrCat(std::get<double>(value)));
  }
  return line;
}

}  // namespace

absl::Status SetUpLogging(absl::string_view level, absl::string_view format) {
  if (format != "text" && format != "json") {
    return Invalid("--log_format: ", Quote(format), " is neither text nor json");
  }
  const spdlog::level::level_enum threshold = spdlog::level::from_str(std::string(level));
  if (threshold == spdlog::level::off && level != "off") {
    return Invalid("--log_level: ", Quote(level), " is none of debug, info, warn, error and off");
  }
  json = format == "json";
  spdlog::set_default_logger(spdlog::stderr_logger_mt("opmux"));
  spdlog::set_pattern(
      json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})" : "%Y-%m-%dT%H:%M:%S.%eZ %l %v",
      spdlog::pattern_time_type::utc);
  spdlog::set_level(threshold);
  event_thread = std::make_shared<spdlog::details::thread_pool>(/*q_max_items=*/256, 1);
  events = std::make_shared<spdlog::async_logger>("events", spdlog::default_logger()->sinks()[0],
                                                  event_thread,
                                                  spdlog::async_overflow_policy::overrun_oldest);
  events->set_level(threshold);
  return absl::OkStatus();
}

void Log(Severity severity, absl::string_view message) {
  const spdlog::level::level_enum level = kLevels[static_cast<size_t>(severity)];
  if (spdlog::should_log(level)) spdlog::log(level, "{}", Render(message, {}));
}

void LogEvent(absl::string_view message, std::initializer_list<LogField> fields) {
  if (events != nullptr) events->warn("{}", Render(message, fields));
}

}  // namespace opmux::host
