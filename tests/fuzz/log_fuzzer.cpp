#include "check/logged_job.hpp"
#include "input/log/digest.hpp"
#include "input/read.hpp"

/// Reads the bytes as a log: alone, and as the lines of a block of arguments.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {  // NOLINT(*-identifier-naming)
  using namespace trainplan;
  const std::string bytes(data, data + size);
  for (const std::string& text : {bytes, "------ arguments ------\n" + bytes + "\n------ end of arguments ------\n"}) {
    log::Digest digest;
    digest.feed(text);
    Input input = read_input_bytes("fuzz.log", digest.text(), {});
    for (Launch& launch : input.launches) {
      logged_job::undo_rewrites(launch, {});
      Checked checked = check_launch(launch, {});
      logged_job::add_outcome(checked, false);
    }
  }
  return 0;
}
