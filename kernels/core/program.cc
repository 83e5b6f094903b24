#include "kernels/core/program.h"

#include <type_traits>

namespace opmux {
namespace {

template <class List>
void AppendList(const List& list, std::string& key) {
  static_assert(std::has_unique_object_representations_v<typename List::value_type>);
  key.push_back(static_cast<char>(list.size()));
  key.append(reinterpret_cast<const char*>(list.data()), list.size() * sizeof list[0]);
}

}  // namespace

absl::InlinedVector<uint64_t, 4> Program::OutputDependencies() const {
  std::array<uint64_t, kMaxInputs + kMaxInstructions> masks = {};
  size_t value = 0;
  for (; value < inputs.size(); ++value) masks[value] = uint64_t{1} << value;
  for (const Instruction& instruction : instructions) {
    for (int i = 0; i < instruction.operand_count; ++i) {
      masks[value] |= masks[instruction.operands[i]];
    }
    ++value;
  }
  absl::InlinedVector<uint64_t, 4> dependencies;
  for (const uint8_t output : outputs) dependencies.push_back(masks[output]);
  return dependencies;
}

void Program::AppendKey(std::string& key) const {
  AppendList(inputs, key);
  AppendList(instructions, key);
  AppendList(outputs, key);
  if (producer) AppendList(std::array{producer->inputs, producer->makes}, key);
}

}  // namespace opmux
