#include "server/host/logging.h"

#include <spdlog/async.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

#include "absl/strings/str_format.h"
#include "kernels/core/status.h"
#include "proto/plain_text.h"

namespace opmux::host {
namespace {

constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                spdlog::level::err};

bool json = false;

// Tells when all that was logged before a flush has been written.
class FlushSink final : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  std::atomic<int> flushes = 0;

 private:
  void sink_it_(const spdlog::details::log_msg& /*message*/) override {}
  void flush_() override { ++flushes; }
};

struct Writer {
  using Thread = spdlog::details::thread_pool;
  std::shared_ptr<Thread> thread = std::make_shared<Thread>(/*q_max_items=*/1024, 1);
  std::shared_ptr<FlushSink> flushed = std::make_shared<FlushSink>();
  std::shared_ptr<spdlog::logger> logger = std::make_shared<spdlog::async_logger>(
      "opmux", spdlog::sinks_init_list{std::make_shared<spdlog::sinks::stderr_sink_st>(), flushed},
      thread, spdlog::async_overflow_policy::overrun_oldest);
};
Writer* writer = nullptr;  // Never destroyed, since that would wait for the log's reader.

// A byte that is not part of a visible character is escaped by itself, since it need not be UTF-8.
std::string JsonString(absl::string_view text) {
  std::string quoted = "\"";
  while (!text.empty()) {
    const size_t length = VisibleLength(text);
    if (text[0] == '"' || text[0] == '\\') quoted += '\\';
    absl::StrAppend(&quoted, text.substr(0, length));
    if (length == 0) absl::StrAppendFormat(&quoted, "\\u%04x", static_cast<unsigned char>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return quoted + '"';
}

std::string Render(absl::string_view message, std::initializer_list<LogField> fields) {
  std::string line = json ? "\"message\":" + JsonString(message) : PlainText(message);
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
  writer = new Writer;
  writer->logger->set_pattern(
      json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v})" : "%Y-%m-%dT%H:%M:%S.%eZ %l %v",
      spdlog::pattern_time_type::utc);
  writer->logger->set_level(threshold);
  return absl::OkStatus();
}

void Log(Severity severity, absl::string_view message, std::initializer_list<LogField> fields) {
  const spdlog::level::level_enum level = kLevels[static_cast<size_t>(severity)];
  if (writer == nullptr || !writer->logger->should_log(level)) return;
  writer->logger->log(level, "{}", Render(message, fields));
  if (severity == Severity::kError) FlushLog();  // A library may abort next.
}

void FlushLog() {
  if (writer == nullptr) return;
  const int before = writer->flushed->flushes;
  writer->logger->flush();
  for (int i = 0; i < 1000 && writer->flushed->flushes == before; ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace opmux::host
