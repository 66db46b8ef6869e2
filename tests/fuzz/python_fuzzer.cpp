#include <cstdint>
#include <cstdlib>
#include <string>

#include "base/overlay.hpp"
#include "check/code/flag_changes.hpp"
#include "engine/setup.hpp"
#include "input/python/fingerprint.hpp"
#include "input/python/flag_reader.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace trainplan;
  // The text is its own neighbour too, so that its imports lead somewhere, and in circles.
  const std::string text(data, data + size);
  const Overlay files(no_files(), {{"/own/train.py", text}, {"/own/config.py", text}});
  python::Modules modules;
  python::FlagReader reader({files, modules, {"/own"}});
  const python::Module& module = *reader.module_at("/own/train.py");
  reader.read_own(module);

  const Stack& stack = stack_named("megatron");
  const Fork fork{changes_to(stack, reader.finish(), false)};
  const Setup setup(stack, {}, fork);
  for (const ExtraFlag& flag : fork.flags) {
    if (setup.flags().find(flag.spelling) == nullptr) {
      std::abort();
    }
  }
  const std::string_view names[] = {"group"};
  python::fingerprint_of_code(module, "add_flags", names);
  python::fingerprint_of_code(module, "");
  return 0;
}
