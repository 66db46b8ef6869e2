#pragma once

#include <string_view>

namespace trainplan {

/// Whether schedulers, clusters or containers set it, so that a script which reads it has made no mistake.
bool comes_with_the_job(std::string_view name);
/// Whether it steers programs and libraries. A node may have exported it, so that a plain assignment reaches the job.
bool is_tool_setting(std::string_view name);
/// Whether bash or a login sets it.
bool is_always_set(std::string_view name);

}  // namespace trainplan
