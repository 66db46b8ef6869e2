#include "terminal.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "base/secret_scan.hpp"
#include "base/unicode.hpp"
#include "report/findings/formats.hpp"

namespace trainplan::app {

bool is_terminal(Stream stream) {
  const char* kind = std::getenv("TERM");
  return ::isatty(static_cast<int>(stream)) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

bool wants_colour(const CommandLine& line, Stream stream) {
  const std::string choice = line.has("color") ? line.text("color") : "auto";
  const bool is_redirected = stream == Stream::out && line.has("output");
  const char* refusal = std::getenv("NO_COLOR");
  return choice == "always" ||
         (choice == "auto" && (refusal == nullptr || *refusal == '\0') && !is_redirected && is_terminal(stream));
}

void tell(std::string_view text) {
  static_cast<void>(std::fwrite(text.data(), 1, text.size(), stderr));
}

void complain(std::string_view message) {
  tell("trainplan: " + printable(without_secrets(message)) + "\n");
}

void tell_findings(const CommandLine& line, const ConfigReport& report) {
  tell(findings_as_text({.configs = {report}}, wants_colour(line, Stream::error)));
}

}  // namespace trainplan::app
