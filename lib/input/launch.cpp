#include "input/launch.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace trainplan {

std::string identity_of(const Launch& launch) {
  std::string key = fmt::format("{} {} {} {}", launch.where ? launch.where.file->path : "", launch.where.offset,
                                launch.cluster.world_size.value_or(0), launch.entry ? launch.entry->text : "");
  for (const Word& word : launch.argv) {
    key.append(1, '\0').append(word.text);
  }
  for (const Variable& variable : launch.env) {
    key.append(1, '\1').append(variable.name).append("=").append(variable.value.text);
  }
  return key;
}

bool starts_same_job(const Launch& a, const Launch& b) {
  return a.cluster.world_size == b.cluster.world_size &&
         std::ranges::equal(a.argv, b.argv, {}, &Word::text, &Word::text);
}

}  // namespace trainplan
