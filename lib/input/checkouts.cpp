#include "input/checkouts.hpp"

#include "base/path.hpp"

namespace trainplan {
namespace {

struct Landmark {
  std::string_view file;
  std::string_view stack;
};

/// Users copy the lower layers into the top one's checkout, so the top one comes first.
constexpr Landmark k_landmarks[] = {
  {"/mindspeed_llm/__init__.py", "mindspeed-llm"},
  {"/mindspeed/megatron_adaptor.py", "mindspeed"},
  {"/megatron/training/arguments.py", "megatron"},
};

}  // namespace

bool is_top_of_checkout(const Files& files, const std::string& folder) {
  return folder == "/" || files.status(folder + "/.git").exists();
}

std::string_view stack_around(const Files& files, const std::string& path) {
  if (!files.is_regular_file(path)) {
    return {};
  }
  for (std::string folder = absolute_path(folder_of(path));; folder = folder_of(folder)) {
    for (const Landmark& landmark : k_landmarks) {
      if (files.is_regular_file(folder + std::string(landmark.file))) {
        return landmark.stack;
      }
    }
    if (is_top_of_checkout(files, folder)) {
      return {};
    }
  }
}

}  // namespace trainplan
