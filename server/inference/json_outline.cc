#include "server/inference/json_outline.h"

#include <rapidjson/error/en.h>

#include "absl/strings/numbers.h"
#include "kernels/core/status.h"

namespace opmux::inference {
namespace {

using rapidjson::SizeType;
using enum JsonOutline::Kind;

class Outliner : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Outliner> {
 public:
  explicit Outliner(const rapidjson::MemoryStream& stream) : stream_(stream) {}

  const char* complaint() const { return complaint_; }
  JsonOutline Take() { return std::move(open_[0].items[0]); }

  bool Null() { return Skips() || Add({kNull}); }
  bool Bool(bool value) { return Skips() || Add({kBool, value ? 1 : 0}); }
  bool String(const char* text, SizeType length, bool /*copy*/) {
    return Skips() || (Keep(length) && Add({kString, 0, {text, length}}));
  }
  bool RawNumber(const char* text, SizeType length, bool /*copy*/) {
    if (Skips()) return true;
    JsonOutline value;
    value.kind = absl::SimpleAtoi({text, length}, &value.number) ? kInteger : kReal;
    return Add(std::move(value));
  }
  bool Key(const char* text, SizeType length, bool /*copy*/) {
    if (skipping_) return true;
    if (!Keep(length)) return false;
    key_.assign(text, length);
    skipping_ = depth_ == kTensorDepth && key_ == "data";
    return !skipping_ || Add({kData, static_cast<int64_t>(stream_.Tell())});
  }
  bool StartObject() { return Enter(kObject); }
  bool StartArray() { return Enter(kList); }
  bool EndObject(SizeType /*count*/) { return Leave(); }
  bool EndArray(SizeType /*count*/) { return Leave(); }

 private:
  static constexpr int kTensorDepth = 3;

  // For a value that has ended.
  bool Skips() { return std::exchange(skipping_, skipping_ && depth_ > kTensorDepth); }

  bool Enter(JsonOutline::Kind kind) {
    if (++depth_ > 32) complaint_ = "It nests more than 32 deep.";
    if (!skipping_) open_.push_back({.kind = kind, .key = std::move(key_)});
    return complaint_ == nullptr;
  }

  bool Leave() {
    --depth_;
    if (Skips()) return true;
    JsonOutline whole = std::move(open_.back());
    open_.pop_back();
    key_ = std::move(whole.key);
    return Add(std::move(whole));
  }

  bool Add(JsonOutline value) {
    value.key = std::exchange(key_, {});
    open_.back().items.push_back(std::move(value));
    return Keep(64);
  }

  bool Keep(int64_t bytes) {
    kept_ += bytes;
    if (kept_ > 1 << 20) complaint_ = "Without its tensors' data, it may have at most 1 MiB.";
    return complaint_ == nullptr;
  }

  const rapidjson::MemoryStream& stream_;
  std::vector<JsonOutline> open_ = std::vector<JsonOutline>(1);  // The first holds the root.
  std::string key_;                                              // Of the next value.
  int depth_ = 0;
  bool skipping_ = false;
  int64_t kept_ = 0;
  const char* complaint_ = nullptr;
};

}  // namespace

absl::StatusOr<JsonOutline> JsonOutline::Parse(absl::string_view json) {
  rapidjson::MemoryStream stream(json.data(), json.size());
  Outliner outliner(stream);
  rapidjson::ParseResult result = rapidjson::Reader().Parse<kJsonFlags>(stream, outliner);
  if (!result.IsError() && stream.Tell() < json.size()) {  // It takes a zero byte for the end.
    result.Set(rapidjson::kParseErrorDocumentRootNotSingular, stream.Tell());
  }
  if (!result.IsError()) return outliner.Take();
  const char* cause = outliner.complaint() != nullptr ? outliner.complaint()
                                                      : rapidjson::GetParseError_En(result.Code());
  return Invalid("the request's JSON is malformed at byte ", result.Offset(), ", before ",
                 QuoteBytes(json.substr(std::min(result.Offset(), json.size()), 16)), ": ", cause);
}

const JsonOutline* JsonOutline::Find(absl::string_view name) const {
  const auto found =
      std::ranges::find(items, name, [](auto& each) -> absl::string_view { return each.key; });
  return found == items.end() || found->kind == kNull ? nullptr : &*found;
}

}  // namespace opmux::inference
