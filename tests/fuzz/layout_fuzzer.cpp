#include <cstdint>
#include <cstdlib>
#include <string>

#include "job/pipeline_layout.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace trainplan;
  const PipelineLayout layout = parse_pipeline_layout(std::string(data, data + size));
  if (layout.fault.empty() == layout.stages.empty()) {
    std::abort();
  }
  if (layout.fault.empty() && parse_pipeline_layout(write_pipeline_layout(layout)).stages != layout.stages) {
    std::abort();
  }
  return 0;
}
