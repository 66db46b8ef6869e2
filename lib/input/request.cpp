#include "input/request.hpp"

#include "base/error.hpp"
#include "input/command_words.hpp"

namespace trainplan {

Input read_request(const ReadRequest& request) {
  Input input = request.path.empty() ? Input{.path = std::string(k_command_line_name), .launches = {Launch()}}
                                     : read_input_bytes(request.path, request.bytes, request.options);
  apply_overrides(request.overrides, request.options, input);
  return input;
}

std::optional<Input> LaunchOrigin::read_again(const FileTexts& edited) const {
  return read_again(edited, request->overrides);
}

std::optional<Input> LaunchOrigin::read_again(const FileTexts& edited, const Overrides& overrides) const {
  const auto own = edited.find(request->path);
  ReadRequest again{request->path, own != edited.end() ? own->second : request->bytes, request->options, overrides};
  // A pipe must not turn into a file that could be sourced, or that lies in a checkout.
  FileTexts laid_over = edited;
  if (!again.options.files->is_regular_file(again.path)) {
    laid_over.erase(again.path);
  }
  again.options.files = std::make_shared<Overlay>(again.options.files, laid_over);
  try {
    Input input = read_request(again);
    return input.launches.size() == count ? std::optional(std::move(input)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace trainplan
